"""A new instruction set is a row of the table of targets, and operations in one header."""

import re
import subprocess

import ml_dtypes
import numpy as np
import pytest

import onnc_wasm
from onnc_wasm import compiler, targets
from onnc_wasm.artifact.variants import TARGETS, WASM, in_common
from onnc_wasm.codegen.emit import emit
from onnc_wasm.support.atomic import write_file
from onnc_wasm.targets.toolchain import sources, tools
from tests.support import graphs, handmade, plain
from tests.support.integers import saturated, steps
from tests.support.processor import without_fallback
from tests.support.refusals import refused

WIDE = TARGETS["avx2"]


@pytest.fixture
def lanes():
    """These tests choose their own targets. The others of this folder also run with 256 bits."""


def every_kernel(g):
    """Outputs with their right values: floats, and exact integers."""
    x, byte = g.normal(1, 48, 20, 19), steps(g.random, np.uint8, 1, 48, 20, 19)
    image, bytes_in, cases = g.input(value=x), g.input(value=byte), {}
    for outputs, group, stride, side in [
        (48, 1, 1, 3),
        (21, 1, 2, 2),
        (48, 48, 1, 3),
        (48, 6, 2, 3),
    ]:
        window = {"strides": [stride] * 2, "dilations": [1, 1], "pads": [1] * 4, "group": group}
        w = g.normal(outputs, 48 // group, side, side)
        cases[g.Relu(g.Conv(image, w, **window))] = np.maximum(plain.conv(x, w, **window), 0)
        w, zero, one = steps(g.random, np.int8, *w.shape), np.uint8(9), np.float32(1)
        sums = plain.conv(byte.astype(np.int32) - zero, w.astype(np.int32), **window)
        cases[g.ConvInteger(bytes_in, w, zero, **window)] = sums.astype(np.int32)
        y = g.QLinearConv(bytes_in, one, zero, w, one, np.int8(0), 2048 * one, zero, **window)
        cases[y] = saturated(sums / 2048, zero)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "dilations": [1, 1], "pads": [1] * 4}
    cases[g.MaxPool(image, **window)] = plain.pool(x, "max", **window)
    cases[g.MaxPool(bytes_in, **window)] = plain.pool(byte, "max", **window).astype(np.uint8)
    codes, scales = g.random.integers(-8, 8, (90, 61)), g.normal(61)
    for a in (g.normal(1, 90), g.normal(13, 90)):
        weights = g.DequantizeLinear(codes.astype(ml_dtypes.int4), scales)
        cases[g.MatMul(g.input(value=a), weights)] = a @ (codes * scales)
        b = g.normal(37, 90)
        cases[g.MatMul(g.input(value=a), g.Transpose(g.input(value=b)))] = a @ b.T
        scores = g.MatMul(g.input(value=a / 9), g.Transpose(g.input(value=b)))
        powers = np.exp(a @ b.T / 9)
        cases[g.MatMul(g.Softmax(scores), g.input(value=b))] = powers @ b / powers.sum(1)[:, None]
    line, w = g.normal(1, 48, 400), g.normal(48, 48, 7)
    window = {"strides": [1], "dilations": [2], "pads": [3, 3], "group": 1}
    cases[g.Conv(g.input(value=line), w, **window)] = plain.conv(line, w, **window)
    line, w = steps(g.random, np.uint8, *line.shape), steps(g.random, np.int8, *w.shape)
    sums = plain.conv(line.astype(np.int32), w.astype(np.int32), **window)
    cases[g.ConvInteger(g.input(value=line), w, **window)] = sums.astype(np.int32)
    large, wide, taps = g.normal(1, 8, 60, 60), g.normal(48, 8, 1, 1), g.normal(48, 1, 3, 3)
    window = {"strides": [1, 1], "dilations": [1, 1], "pads": [0] * 4, "group": 1}
    expanded, window = plain.conv(large, wide, **window), window | {"group": 48}
    pixels = g.Transpose(g.input(value=np.moveaxis(large, 1, 3).copy()), perm=[0, 3, 1, 2])
    y = g.Conv(g.Conv(pixels, wide), taps, **window)
    cases[y] = plain.conv(expanded, taps, **window)
    other, port = steps(g.random, np.uint8, *byte.shape), (one, zero)
    y = g.QLinearAdd(
        bytes_in, *port, g.input(value=other), *port, 3 * one, zero, domain="com.microsoft"
    )
    cases[y] = saturated((byte.astype(np.int32) + other - 18) / 3, zero)
    y = g.QuantizeLinear(g.Abs(g.DequantizeLinear(bytes_in, *port)), 3 * one, zero)
    cases[y] = saturated(abs(byte.astype(np.int32) - zero) / 3, zero)
    cases[g.Tanh(image)] = np.tanh(x)
    a, codes = np.sign(g.normal(5, 64)), g.random.integers(0, 256, (77, 2, 32), np.uint8)
    sizes = {"K": 64, "N": 77, "bits": 8, "block_size": 32, "domain": "com.microsoft"}
    product = g.MatMulNBits(g.input(value=a), codes, np.ones(154, np.float32), **sizes)
    cases[product] = a @ (codes.reshape(77, 64).T - 128.0)
    return {
        y: np.float32(value) if value.dtype.kind == "f" else value for y, value in cases.items()
    }


def test_the_native_target_runs_every_kernel(tmp_path):
    g = graphs.Graph(opset=21)
    cases = every_kernel(g)
    program = compiler.plan(g.model(*cases), target=targets.planned_for("native"))
    source = emit(program, "model")
    kernels = {file for file in handmade.kernel_files(".c") if not file.startswith("special/")}
    assert set(sources.linked_with(source.code)) == kernels - {
        "float/matmul16.c"
    }  # That is opt-in.
    with without_fallback():  # tests/hosts/test_native.py runs the others.
        files = targets.files(source, target="native")
    for name, content in files.items():
        write_file(tmp_path / name, content)
    with onnc_wasm.load(tmp_path / "libmodel.so") as model:
        graphs.assert_close(model.run(g.feeds).values(), cases.values())


def test_weights_packed_for_one_width_are_refused_at_another():
    g = graphs.Graph()
    program = compiler.plan(g.model(g.MatMul(g.input(2, 3), g.normal(3, 5))), target=WIDE)
    with refused("another width"):
        targets.module(emit(program, "model"))


def test_the_tiles_follow_from_the_registers():
    tiles = {name: (target.gemm_tile, target.int8_rows) for name, target in TARGETS.items()}
    assert tiles == dict.fromkeys(TARGETS, ((3, 12), 2)) | {
        "relaxed": ((5, 8), 2),
        "cranelift": ((4, 8), 2),
        "avx512": ((8, 16), 6),
        "avx2": ((6, 16), 2),
        "sse2": ((2, 16), 1),
        "neon": ((8, 8), 6),
    }


def test_modules_that_share_weights_have_one_width():
    assert (WASM.vector_bits, WASM.fma, WASM.engine) == (128, False, "any")
    with pytest.raises(ValueError, match="too many"):
        in_common([TARGETS["simd"], WIDE])


def test_only_one_header_knows_instruction_sets():
    marks = re.compile(r"__wasm|__builtin_(wasm|ia32|shuffle|convertvector)|__SSE|vector_size")
    files = (path.relative_to(sources.RUNTIME) for path in sources.RUNTIME.rglob("*.[ch]"))
    kernels = (file for file in files if file.parts[0] not in ("host", "command"))
    knowing = [str(file) for file in kernels if marks.search((sources.RUNTIME / file).read_text())]
    assert knowing == ["vector.h"]


def test_kept_c_compiles_without_the_targets_flags(tmp_path):
    g = graphs.Graph()
    onnc_wasm.build(g.model(g.MatMul(g.input(2, 3), g.normal(3, 5))), tmp_path, keep_c=True)
    command = [*tools.wasm_clang().command, "--target=wasm32", "-msimd128", "-nostdlibinc", "-I."]
    subprocess.run(
        [*command, "-fsyntax-only", "model.c", "float/gemm.c"], cwd=tmp_path / "c", check=True
    )
