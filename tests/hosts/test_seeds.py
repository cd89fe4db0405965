"""A seed gives the same draws in every host, module and number of threads."""

import subprocess

import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm.formats.array_files import write_tensor_file
from onnc_wasm.host import command
from onnc_wasm.targets.toolchain import tools
from tests.support import node
from tests.support.commands import fail, succeed
from tests.support.refusals import refused

NOISY = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    noisy (float[n] x) => (y) {
        noise = RandomNormalLike <mean = 0.3, scale = 1.7> (x)
        y = Add (x, noise)
    }
""")
DIMS, SEED = {"n": (0, 40_000)}, 2**40 + 7
FEEDS = {"x": np.zeros(33_333, np.float32)}


def two_runs(path, **options):
    with onnc_wasm.load(path, **options) as model:
        return [model.run(FEEDS)["y"].tobytes() for _ in range(2)]


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    return onnc_wasm.build(NOISY, tmp_path_factory.mktemp("noisy"), dims=DIMS, threads=True).folder


@pytest.fixture(scope="module")
def expected(noisy):
    return two_runs(noisy, seed=SEED)


def test_every_module_and_thread_count(noisy, expected):
    assert onnc_wasm.load(noisy).manifest.format == 2
    for module in noisy.glob("*.wasm"):
        assert two_runs(module, threads=3, seed=SEED) == expected
    others = [*two_runs(noisy), *two_runs(noisy), *two_runs(noisy, seed=7)]
    assert len({*expected, *others}) == 8


def test_javascript(noisy, expected):
    def in_node(**options):
        return [result["y"].tobytes() for result in node.run_each([(noisy, FEEDS)] * 2, **options)]

    assert in_node(seed=SEED) == in_node(seed=SEED, threads=2) == expected
    assert len({*in_node(), *in_node()}) == 4


@pytest.mark.parametrize("seed", [-1, 2**64, 0.5, "7"])
def test_a_bad_seed_is_refused(noisy, seed):
    with refused("seed must be an integer"):
        onnc_wasm.load(noisy, seed=seed)
    with refused("seed must be an integer"):
        node.run(noisy, FEEDS, seed=seed)


def test_the_run_command(noisy, expected, tmp_path):
    np.save(tmp_path / "x.npy", FEEDS["x"])
    onnx.save(NOISY, tmp_path / "noisy.onnx")
    for model in (noisy, tmp_path / "noisy.onnx"):
        succeed("run", model, tmp_path / "x.npy", "--seed", SEED, "-o", tmp_path / "y.npy")
        assert np.load(tmp_path / "y.npy").tobytes() == expected[0]
    assert "seed must be" in fail("run", noisy, tmp_path / "x.npy", "--seed", -1)


@pytest.mark.parametrize("target", ["wasi", "native"])
def test_a_builds_command(expected, tmp_path, target):
    onnc_wasm.build(NOISY, tmp_path, dims=DIMS, target=target)
    tensors, weights, result = (tmp_path / name for name in ("x.tensor", "model.weight", "y"))
    write_tensor_file(tensors, FEEDS.values())
    run = command.run_command if target == "wasi" else command.run_executable
    program = tmp_path / ("model.wasm" if target == "wasi" else "model")

    def drawn(seed):
        run(program, tensors, weights, result, seed=seed)
        return result.read_bytes()

    assert drawn(SEED) == expected[0]
    assert drawn(None) != drawn(None)
    with refused("--seed"):
        drawn(2**64)


def test_the_library(expected, tmp_path):
    onnc_wasm.build(NOISY, tmp_path, dims=DIMS, target="native")
    assert two_runs(tmp_path, seed=SEED) == expected
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "model.h"
        static void draw(void) {{
          *model_model_sizes() = {FEEDS["x"].size};
          if (!model_model_run()) fwrite(model_model_output(0), 4, *model_model_sizes(), stdout);
        }}
        int main(void) {{
          if (model_model_load("model.weight")) return 1;
          draw();
          model_model_seed({SEED});
          draw();
        }}
    """)
    line = [*tools.native_compiler().command, "main.c", "libmodel.a", "-lm", "-o", "main"]
    subprocess.run(line, cwd=tmp_path, check=True, env=tools.environment(tmp_path))
    first, second = (subprocess.check_output([tmp_path / "main"], cwd=tmp_path) for _ in range(2))
    assert first != second and first.endswith(expected[0])
