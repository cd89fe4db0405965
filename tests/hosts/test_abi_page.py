"""docs/abi.md is enough to drive a build. Nothing here uses the project's hosts."""

import hashlib
import json
import re
import struct
import subprocess

import numpy as np
import pytest

from onnc_wasm.artifact import abi, weight_file
from onnc_wasm.artifact.manifest import Port
from onnc_wasm.targets.toolchain import sources, tools
from tests.released import format1
from tests.support import handmade, node
from tests.support.shared import CHECKOUT

PAGE = (CHECKOUT / "docs" / "abi.md").read_text()
COPY_WEIGHTS = "static void run(void) { __builtin_memcpy(out0, payload, 64); }"


def example(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def constant_model(name, seed=0):
    ports = [Port("x", "float32", (28, 28))], [Port("y", "float32", (16,))]
    return handmade.source(name, *ports, COPY_WEIGHTS, payload=handmade.scales(seed).tobytes())


def run_c(code, folder, *arguments):
    (folder / "main.c").write_text(code)
    line = [*tools.native_compiler().command, "-Wall", "-Werror", "main.c", *arguments, "-lm"]
    subprocess.run([*line, "-o", "main"], cwd=folder, check=True, env=tools.environment(folder))
    return subprocess.check_output([folder / "main"], cwd=folder, text=True)


@pytest.mark.parametrize("file", ["scaler.wasm", "scaler.relaxed.wasm", "scaler.cranelift.wasm"])
def test_a_host_written_from_the_page(scaler, file):
    it = format1.Host(scaler / file)
    assert it.manifest.keys() == json.loads(example("json")).keys()
    assert (it.call("init"), it.call("run")) == (1, 3)
    assert (it.init((scaler / "scaler.weight").read_bytes()), it.call("init")) == (0, 0)
    inputs, expected = handmade.scaler_case(rows=5)
    it.write(inputs)
    for rows, status in [(65, 4), (-1, 4), (4, 6), (5, 0)]:
        it.set_size("rows", rows)
        assert it.call("run") == status
    handmade.assert_same(it.outputs(), expected)


def test_the_javascript_example(tmp_path):
    handmade.build(constant_model("m"), tmp_path)
    (tmp_path / "host.mjs").write_text(example("js"))
    said = subprocess.check_output([node.NODE, "host.mjs", "m.wasm", "m.weight"], cwd=tmp_path)
    assert list(map(float, said.split())) == handmade.scales().tolist()


def test_the_c_example(tmp_path):
    handmade.build(constant_model("mnist-8"), tmp_path / "out", target="native")
    said = run_c(example("c"), tmp_path, "-Iout", "out/libmnist-8.a")
    assert said == f"{handmade.scales()[0]:f}\n"


@pytest.mark.parametrize("kind", ["a", "so"])
def test_two_models_link_into_one_program(tmp_path, kind):
    handmade.build(constant_model("mnist-8"), tmp_path / "a", target="native")
    handmade.build(constant_model("2nd", seed=1), tmp_path / "b", target="native", embed=True)
    code = r"""
        #include "a/mnist-8.h"
        #include "b/2nd.h"
        #include <stdio.h>
        int main(void) {
          printf("%d\n", mnist_8_model_load("absent"));
          puts(mnist_8_model_message(mnist_8_model_load("main.c")));
          if (mnist_8_model_load("a/mnist-8.weight") || m2nd_model_init()) return 1;
          if (mnist_8_model_run() || m2nd_model_run()) return 1;
          printf("%f %f\n", *(float *)mnist_8_model_output(0), *(float *)m2nd_model_output(0));
        }
    """
    said = run_c(code, tmp_path, f"a/libmnist-8.{kind}", f"b/lib2nd.{kind}")
    values = f"{handmade.scales(0)[0]:f} {handmade.scales(1)[0]:f}"
    assert said.splitlines() == ["3", "these are not the weights of this build", values]


def test_the_page_python_and_c_list_the_same_statuses():
    listed = re.findall(r"^\| (\d+) \| ([^|]+) \|$", PAGE, re.MULTILINE)
    assert {int(number): words for number, words in listed} == abi.MESSAGES
    declared = re.findall(r"ONNC_(\w+) = (\d+),", (sources.RUNTIME / "onnc.h").read_text())
    assert declared == [(status.name, str(status.value)) for status in abi.Status]


@pytest.mark.parametrize("rows", [0, 1, 4096, 4099])
def test_the_weight_header(rows):
    payload = np.random.default_rng(rows).bytes(64 * rows)
    checksum = 0
    for column in np.frombuffer(payload, "<u4").reshape(-1, 16).T.tolist():
        a = b = 0
        for word in column:
            a = (a + word) % 2**32
            b = (b + a) % 2**32
        checksum = (checksum * 0x9E3779B97F4A7C15 + (b << 32 | a)) % 2**64
    header = b"ONNCWGT\0" + struct.pack("<3Q", 1, 64 + len(payload), checksum)
    sealed = b"".join(weight_file.seal([payload[:64], payload[64:]]))
    assert sealed == header + hashlib.sha256(payload).digest() + payload
