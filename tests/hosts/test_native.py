"""What only a native library has: a choice of instruction sets, and threads of its own."""

import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import onnc_wasm
from onnc_wasm.artifact.manifest import Port
from onnc_wasm.formats.array_files import write_tensor_file
from onnc_wasm.kernels import policy
from onnc_wasm.targets import native
from onnc_wasm.targets.toolchain import tools
from tests.hosts.test_abi_page import run_c
from tests.kernels.test_targets import every_kernel
from tests.support import graphs, handmade
from tests.support.processor import best_instruction_set

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
)

# A call that cannot end until both the caller and a worker have begun a part of it.
MEETING = """
    static _Atomic bool begun[2];
    static void meet(const onnc_task *task) {
      begun[task->thread > 0] = true;
      while (!begun[task->thread == 0]) {}
      if (task->thread == 0) *out0 = *in0 + onnc_thread_count();
    }
    static void run(void) {
      begun[0] = begun[1] = false;
      onnc_run_parallel(meet);
    }
"""


def qemu(machine, *flags):
    program = shutil.which(f"qemu-{machine}") or pytest.skip("no qemu: run .ci/install-test-tools")
    return [program, *flags]


def run_command(folder, feeds, like, emulator=(), flags=()):
    """The executable's outputs, in the shapes and types of the arrays `like`."""
    write_tensor_file(folder / "in.tensor", list(feeds.values()))
    line = [*emulator, "./model", "in.tensor", "model.weight", *flags]
    subprocess.run(line, cwd=folder, check=True)
    with (folder / "result.numpy").open("rb") as file:
        return [np.fromfile(file, each.dtype, each.size).reshape(each.shape) for each in like]


def thread_count():
    return len(list(Path("/proc/self/task").iterdir()))


@pytest.fixture
def meeting(tmp_path):
    ports = [Port("x", "uint8", ())]
    source = handmade.source("model", ports, ports, MEETING)
    return handmade.build(source, tmp_path, target="native", threads=True)


@pytest.fixture
def kernels(monkeypatch):
    """A model, its inputs and its outputs by numpy. Small as they are, its calls are divided."""
    monkeypatch.setattr(policy, "MIN_PARALLEL_FLOPS", 0)
    monkeypatch.setattr(policy, "MIN_PARALLEL_ELEMENTS", 0)
    g = graphs.Graph(opset=21)
    cases = every_kernel(g)
    return g.model(*cases), g.feeds, list(cases.values())


def test_workers_share_the_work_and_end_with_the_model(meeting):
    for asked, got in [(2, 2), (10**12, 16)]:
        with onnc_wasm.load(meeting, asked) as model:
            assert (model.threads, model.run({"x": np.uint8(100)})["x"]) == (got, 100 + got)
            during = thread_count()
        assert thread_count() < during


def test_a_program_changes_its_threads_and_wakes_them(meeting):
    code = r"""
        #include "model.h"
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
          if (model_model_load("model.weight")) return 1;
          for (int count = 4; count > 1; count--) {
            printf("%d ", model_model_use_threads(count));
            usleep(50000); /* The workers fall asleep. */
            if (model_model_run()) return 1;
            printf("%d ", *(uint8_t *)model_model_output(0));
          }
          printf("%d", model_model_use_threads(-1));
        }
    """
    assert run_c(code, meeting, "libmodel.a", "-pthread") == "4 4 3 3 2 2 1"


def test_the_command_takes_a_count_of_threads(meeting):
    x = np.array(7, np.uint8)
    assert run_command(meeting, {"x": x}, [x], flags=["--threads", "3"]) == [10]
    done = subprocess.run([meeting / "model", "--threads", "0"], capture_output=True, text=True)
    assert done.returncode == 1 and "--threads 0: not a positive integer" in done.stderr


@pytest.mark.parametrize(
    ("processor", "expected"),
    [
        (None, None),
        ("max,-avx512f", "avx2"),
        *((cpu, "sse2") for cpu in ("qemu64", "max,-avx2", "max,-fma", "max,-xsave")),
    ],
)
def test_the_instruction_set_is_picked_at_the_start(tmp_path, processor, expected):
    handmade.build(handmade.scaler(), tmp_path, target="native")
    code = """
        #include "scaler.h"
        #include <stdio.h>
        int main(void) { puts(scaler_model_instruction_set()); }
    """
    run_c(code, tmp_path, "libscaler.a")
    emulator = qemu("x86_64", "-cpu", processor) if processor else []
    said = subprocess.check_output([*emulator, tmp_path / "main"], text=True)
    assert said.strip() == (expected or best_instruction_set())


@pytest.mark.slow
def test_one_build_runs_every_kernel_on_any_x86_and_any_threads(kernels, tmp_path):
    model, feeds, expected = kernels
    onnc_wasm.build(model, tmp_path, target="native", threads=True)
    for emulator in ([], *(qemu("x86_64", "-cpu", cpu) for cpu in ("max,-avx512f", "qemu64"))):
        one = run_command(tmp_path, feeds, expected, emulator)
        graphs.assert_close(one, expected)
        three = run_command(tmp_path, feeds, expected, emulator, ["--threads", "3"])
        assert all(map(np.array_equal, one, three))
    listed = subprocess.check_output(["nm", "-g", "--defined-only", tmp_path / "libmodel.a"])
    names = re.findall(r" [A-Z] (\S+)", listed.decode())
    assert names and all(name.startswith("model_model_") for name in names)


@pytest.mark.slow
def test_neon_runs_every_kernel(kernels, tmp_path, monkeypatch):
    model, feeds, expected = kernels
    emulator, libraries = qemu("aarch64"), Path("/usr/aarch64-linux-gnu")
    if not libraries.is_dir():
        pytest.skip("no C library for Arm: run .ci/install-test-tools")
    cross = [*tools.native_compiler().command, "-target", "aarch64-linux-gnu"]
    monkeypatch.setenv("ONNC_WASM_CC", shlex.join(cross))
    assert native.instruction_sets() == ["neon"]
    onnc_wasm.build(model, tmp_path, target="native", threads=True)
    emulator += ["-L", libraries]
    one = run_command(tmp_path, feeds, expected, emulator)
    graphs.assert_close(one, expected)
    three = run_command(tmp_path, feeds, expected, emulator, ["--threads", "3"])
    assert all(map(np.array_equal, one, three))


@pytest.mark.slow
def test_a_model_that_quantises_at_run_time_gives_the_same_bits_on_any_x86(tmp_path):
    g = graphs.Graph(opset=21)
    hidden = g.Softmax(g.Tanh(g.MatMul(g.input(19, 700), g.normal(700, 53) / 30)))
    codes, scale, _ = g.DynamicQuantizeLinear(hidden, outputs=3)
    model = g.model(hidden, scale, codes)
    expected = graphs.reference(model, g.feeds)
    onnc_wasm.build(model, tmp_path, target="native")
    here = run_command(tmp_path, g.feeds, expected)
    graphs.assert_close(here[:2], expected[:2])
    oldest = run_command(tmp_path, g.feeds, expected, qemu("x86_64", "-cpu", "qemu64"))
    assert all(map(np.array_equal, here, oldest))
