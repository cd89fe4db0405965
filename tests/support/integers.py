"""Quantised tensors for tests, and their arithmetic as ONNX defines it, in numpy."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import onnc_wasm
from onnc_wasm import compiler, host, targets
from onnc_wasm.codegen.emit import emit
from tests.support import node, sanitized
from tests.support.graphs import assert_close
from tests.support.processor import without_fallback

BYTES = (np.int8, np.uint8)


def steps(random, dtype, *shape):
    """Any values of the type, a third of them its least or its greatest."""
    limits = np.iinfo(dtype)
    values = random.integers(limits.min, limits.max + 1, shape)
    extremes = random.choice([limits.min, limits.max], shape)
    return np.where(random.random(shape) < 1 / 3, extremes, values).astype(dtype)


def saturated(values, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(values).astype(np.float64) + zero, limits.min, limits.max).astype(
        zero.dtype
    )


@dataclass(frozen=True)
class Grid:
    scale: np.float32
    zero: np.integer

    @classmethod
    def random(cls, random, dtype, scale=0.05):
        return cls(np.float32(scale * random.uniform(0.5, 2)), steps(random, dtype)[()])

    def __iter__(self):
        return iter((self.scale, self.zero))

    def real(self, values):
        return (values.astype(np.int32) - self.zero).astype(np.float32) * self.scale

    def quantize(self, real):
        return saturated(real / self.scale, self.zero)


def assert_each_close(actual, expected, tolerance=1e-5):
    """As `assert_close`, and each value by its own size and the median, not by the largest."""
    actual, expected = list(actual), list(expected)
    assert_close(actual, expected, tolerance)
    for got, want in zip(actual, expected, strict=True):
        if tolerance and want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, tolerance, tolerance * np.median(np.abs(want)))


def check_everywhere(graph, cases, tolerance=0, check=assert_each_close, **options):
    """Every module, in wasmtime and in Node, and native code. Returns the calls' labels."""
    model, expected = graph.model(*cases), list(cases.values())
    program = compiler.plan(model, **options)
    labels = [call.label for _, call in program.calls]
    if sanitized.is_on():
        for tasks in (1, sanitized.TASKS):
            with sanitized.instantiate(program, tasks=tasks) as built:
                check(built.run(graph.feeds).values(), expected, tolerance)
        return labels
    source = emit(program, "model")
    soil = {name: np.flip(value).copy() for name, value in graph.feeds.items()}
    for variant, threads in (("cranelift", 1), ("simd", 3)):
        module = targets.module(source, variant=variant, threads=threads > 1)
        with host.from_bytes(module, source.weights, threads) as built:
            built.run(soil)
            check(built.run(graph.feeds).values(), expected, tolerance)
    with tempfile.TemporaryDirectory() as name:
        wasm, native = Path(name, "wasm"), Path(name, "native")
        onnc_wasm.build(model, wasm, **options)
        for file in ("model.wasm", "model.relaxed.wasm"):
            check(node.run(wasm, graph.feeds, wasm=wasm / file).values(), expected, tolerance)
        with without_fallback():
            onnc_wasm.build(model, native, target="native", **options)
        with onnc_wasm.load(native) as built:
            check(built.run(graph.feeds).values(), expected, tolerance)
    return labels


def onnxruntime_session(model, *, exact=True):
    """With its integer kernels. Unless `exact`, their sums saturate at 16 bits on some CPUs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)
