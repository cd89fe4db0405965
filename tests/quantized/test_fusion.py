"""QDQ graphs become integer kernels, with 8-bit values between them."""

import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm import compiler, extend
from onnc_wasm.ir.primitives import Map, Reduce
from onnc_wasm.lower.nodes import registry
from onnc_wasm.lower.options import Options
from onnc_wasm.lower.translate import translate
from onnc_wasm.reader import Bindings, read
from onnc_wasm.rewrite import clean_up
from tests.support import node
from tests.support.graphs import Graph, assert_close, reference
from tests.support.integers import BYTES, Grid, check_everywhere, steps


class Qdq(Graph):
    def rounded(self, value, scale=0.05, dtype=np.uint8):
        zero = dtype(self.random.integers(100, 150) - 128 * (dtype == np.int8))
        grid = Grid(np.float32(scale * self.random.uniform(0.8, 1.2)), zero)
        self.grid = grid
        return self.DequantizeLinear(self.QuantizeLinear(value, *grid), *grid)

    def weights(self, *shape, axis=0):
        """They keep the size of their input. Also gives a bias that suits the last grid."""
        fan_in = np.prod(shape) / shape[axis]
        scales = (self.random.uniform(0.5, 1.5, shape[axis]) / 100 / fan_in**0.5).astype("f4")
        bias = self.random.integers(-2000, 2000, shape[axis]).astype(np.int32)
        return (
            self.DequantizeLinear(steps(self.random, np.int8, *shape), scales, axis=axis),
            self.DequantizeLinear(bias, self.grid.scale * scales, axis=0),
        )

    def agrees(self, *outputs, step=0.06, **options):
        """Within a step of the float definition, and nearly always the same."""
        expected = reference(self.model(*outputs), self.feeds)
        for got, want in zip(self.run(*outputs, **options), expected, strict=True):
            assert got.shape == want.shape
            assert np.abs(got - want).max() <= step
            assert np.mean(np.abs(got - want) > 1e-4) < 0.02


def network(g, dtype=np.uint8):
    """Every operator that should keep its values in 8 bits."""

    def conv(x, *shape, **window):
        return g.Conv(x, *g.weights(*shape), **window)

    def rounded(x):
        return g.rounded(x, dtype=dtype)

    x = rounded(g.input(1, 3, 24, 24))
    x = rounded(g.Relu(conv(x, 16, 3, 3, 3, pads=[1] * 4)))
    bounds = np.float32(-1), np.float32(2)
    y = rounded(g.Clip(conv(x, 16, 1, 3, 3, pads=[1] * 4, group=16), *bounds))
    x = rounded(g.Relu(g.Add(x, y)))
    y = rounded(g.BatchNormalization(x, *g.normal(3, 16), g.normal(16) ** 2 + 1))
    x = rounded(g.Concat(rounded(g.Mul(x, y)), rounded(conv(y, 8, 16, 1, 1)), axis=1))
    x = rounded(
        g.MaxPool(g.Pad(x, np.array([0, 0, 1, 1] * 2)), kernel_shape=[2, 2], strides=[2, 2])
    )
    x = rounded(g.AveragePool(rounded(g.Relu(x)), kernel_shape=[3, 3]))
    x = rounded(g.Flatten(rounded(g.GlobalAveragePool(x))))
    x = rounded(g.Gemm(x, *g.weights(20, 24), transB=1))
    return rounded(g.MatMul(x, g.weights(20, 30, axis=1)[0]))


@pytest.mark.parametrize("dtype", BYTES)
def test_no_float_lies_between_the_layers(dtype):
    g = Qdq()
    output = network(g, dtype)
    program = compiler.plan(g.model(output))
    floats = {buffer for buffer in program.arena if buffer.dtype == np.float32}
    assert floats == program.graph.ports
    assert program.graph.notes == ()
    (result,) = g.run(output)
    assert np.abs(result - reference(g.model(output), g.feeds)[0]).max() <= 1.01 * g.grid.scale
    assert_close(g.run(output, optimize=False), [result], tolerance=0)
    if dtype == np.uint8:
        check_everywhere(g, {output: result})


def test_each_node_is_lowered_once():
    """Nothing is emitted only to be pruned, and a product with several readers runs once."""
    g = Qdq()
    last = network(g)
    shared = g.Conv(g.rounded(g.input(1, 4, 5, 5)), *g.weights(4, 4, 3, 3))
    measured = g.Conv(g.rounded(g.input(1, 4, 5, 5)), *g.weights(4, 4, 3, 3))
    outputs = last, shared, g.rounded(shared), g.rounded(g.Relu(shared)), g.Shape(measured)
    outputs += (g.rounded(g.Dropout(g.Identity(measured))),)
    graph = translate(read(g.model(*outputs), Bindings()), Options())
    emitted = list(graph.steps)
    clean_up(graph)
    assert graph.steps == emitted
    kernels = [step.primitive for step in emitted if not isinstance(step.primitive, Map | Reduce)]
    # The network has five products and two pools.
    assert sorted(each.output.dtype.name for each in kernels[7:]) == ["int32", "uint8"]


def test_halves_keep_the_integer_kernels_and_their_type():
    g, half = Graph(opset=21), np.float16
    x, w = steps(g.random, np.uint8, 4, 80), steps(g.random, np.int8, 80, 64)
    a = g.DequantizeLinear(g.input(value=x), half(2**-6), np.uint8(128))
    b = g.DequantizeLinear(w, half(2**-7))
    real_a, real_b = (x - 128.0) / 64, w / 128
    rows, bias = np.array([5, 0]), g.normal(64).astype(half)
    product = g.Relu(g.MatMul(g.Reshape(a, np.array([2, 2, 80])), b))
    exact = np.maximum(real_a @ real_b, 0).reshape(2, 2, 64)
    cases = {
        product: exact.astype(half),
        g.QuantizeLinear(product, half(0.25)): np.rint(4 * exact).clip(0, 255).astype(np.uint8),
        g.Gemm(g.input(value=real_a.astype(half)), b, bias): (real_a @ real_b + bias).astype(half),
        g.Gather(b, g.input(value=rows)): real_b[rows].astype(half),
        g.Concat(a, a, axis=0): np.tile(real_a, (2, 1)).astype(half),
        g.Cast(a, to=onnx.TensorProto.FLOAT): real_a.astype(np.float32),
    }
    assert_close(g.run(*cases), cases.values(), tolerance=0)
    labels = " ".join(g.labels(*cases))
    assert "int8 matmul" in labels and "8-bit weights" in labels


def test_a_scale_may_itself_be_quantised():
    g = Graph(opset=21)
    scales = g.DequantizeLinear(g.input(value=np.array([3, 200, 17], np.uint8)), np.float32(0.01))
    rounded = g.QuantizeLinear(g.input(2, 3), scales, np.full(3, 99, np.uint8))
    g.check(rounded, g.DequantizeLinear(rounded, scales), tolerance=0)


def test_users_operators_and_observers_see_plain_tensors(monkeypatch):
    seen = []

    def negated(x):
        seen.append(x)
        return -x

    for key in (("example", "Negate"), ("", "Relu")):
        monkeypatch.setitem(registry.plugins, key, {1: registry.Lowering(negated)})
    g = Qdq()
    x = g.rounded(g.input(3, 8))
    product = g.MatMul(x, g.weights(8, 8, axis=1)[0])
    outputs = x, g.Negate(x, domain="example"), product, g.Relu(product)
    results = g.run(*outputs)
    assert_close(results[1::2], [-result for result in results[::2]], tolerance=0)
    translate(read(g.model(*outputs), Bindings()), Options(), lambda _, each: seen.extend(each))
    assert {type(value) for value in seen} == {extend.Tensor}


def test_elementwise_operators_follow_their_definition_exactly():
    g, cases = Graph(), {}
    for dtype in BYTES:
        first, second, target = (Grid.random(g.random, dtype) for _ in range(3))
        pairs = np.indices((256, 256)).astype(np.uint8).view(dtype)
        x, y = first.real(pairs[0]), second.real(pairs[1])
        a = g.DequantizeLinear(g.input(value=pairs[0]), *first)
        b = g.DequantizeLinear(g.input(value=pairs[1]), *second)
        for real, value in (
            (g.Add(a, b), x + y),
            (g.Sub(a, b), x - y),
            (g.Mul(a, b), x * y),
            (g.Relu(a), np.maximum(x, 0)),
            (g.Clip(a, np.float32(-1), np.float32(0.7)), np.clip(x, -1, np.float32(0.7))),
        ):
            cases[g.QuantizeLinear(real, *target)] = target.quantize(value)
    check_everywhere(g, cases)
    calls = [call for _, call in compiler.plan(g.model(*cases)).calls]
    assert len(calls) == len(cases)
    assert all(call.label.startswith("int8") or call.kernel.vectorize for call in calls)


def test_products_in_their_rarer_forms():
    g = Qdq()
    x = g.rounded(g.input(2, 8, 6, 6))
    weights, bias = g.weights(12, 8, 3, 3)
    other_scale = g.DequantizeLinear(np.arange(12, dtype=np.int32), np.float32(0.1))
    shared = g.Conv(x, weights, bias)
    a = g.rounded(g.input(10, 8))
    matrix, offsets = g.weights(8, 9, axis=1)
    outputs = [
        shared,
        g.rounded(shared),
        g.rounded(g.Relu(shared)),
        g.rounded(g.Clip(g.Relu(shared), np.float32(-2), np.float32(-1))),
        g.rounded(g.Conv(x, weights, g.normal(12))),
        g.rounded(g.Conv(x, weights, other_scale)),
        g.rounded(g.Gemm(a, matrix, offsets, alpha=0.5, beta=2.0)),
        g.rounded(g.Gemm(a, matrix, offsets, alpha=-0.5)),
        g.rounded(g.Gemm(a, matrix, g.normal(10, 1))),
        g.rounded(g.Gemm(a, g.weights(10, 7, axis=1)[0], transA=1)),
        g.rounded(g.MatMul(a, g.Transpose(g.weights(5, 8)[0]))),
        g.rounded(g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2])), scale=0.04),
    ]
    g.agrees(*outputs)
    assert not {label.split()[0] for label in g.labels(*outputs)} & {"conv", "matmul"}


def test_what_only_moves_values_leaves_them_as_bytes():
    g = Qdq()
    x = g.rounded(g.input(2, 8, 4, 6))
    moved = [
        g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), np.array([8, -1])),
        g.Slice(x, np.array([1]), np.array([5]), np.array([1])),
        g.Gather(x, g.input(value=np.array([[3, 0], [-1, 2]])), axis=2),
        g.DepthToSpace(x, blocksize=2),
        g.Resize(x, None, np.array([1, 1, 2, 2], np.float32)),
        g.Pad(x, np.array([0, 1, 2, 0, 0, 0, 1, 1]), mode="reflect"),
        *g.Split(x, axis=1, outputs=2),
    ]
    outputs = [g.QuantizeLinear(each, *g.grid) for each in moved]
    g.check(*outputs)
    program = compiler.plan(g.model(*outputs))
    assert sum(buffer.dtype == np.float32 for buffer in program.arena) == 1


def test_other_operators_fall_back_to_float_and_the_build_says_so(tmp_path):
    g = Qdq()
    x = g.rounded(g.input(1, 4, 5, 5))
    summed_axis = g.DequantizeLinear(
        steps(g.random, np.int8, 4, 4, 1, 1), g.normal(4) / 200, axis=1
    )
    outputs = [
        g.rounded(g.Sigmoid(x, name="gate"), 0.004),
        g.rounded(g.Conv(x, g.normal(4, 4, 1, 1), name="float weights")),
        g.rounded(g.Conv(x, summed_axis, name="scales by input")),
        g.rounded(g.Conv(x, *g.weights(4, 4, 1, 1), name="integer")),
    ]
    g.agrees(*outputs)
    assert onnc_wasm.build(g.model(*outputs), tmp_path).notes == (
        "Sigmoid computes in float on quantised values: 'gate'",
        "Conv computes in float on quantised values: 'float weights', 'scales by input'",
    )


def test_floats_that_are_then_rounded_are_the_same_on_every_engine(tmp_path):
    g = Graph()
    x = g.Softmax(g.MatMul(g.Conv(g.input(1, 16, 12, 12), g.normal(16, 16, 3, 3)), g.input(10, 40)))
    outputs = x, g.DynamicQuantizeLinear(x, outputs=3)[0]
    onnc_wasm.build(g.model(*outputs), tmp_path)
    assert_close(node.run(tmp_path, g.feeds).values(), g.run(*outputs), tolerance=0)


def test_quantised_values_cross_into_branches_and_loops():
    g = Qdq()
    x = g.rounded(g.input(3, 8))
    weights = g.weights(8, 8, axis=1)[0]
    outside = g.MatMul(x, weights)

    def body(_, going, state):
        return [going, g.rounded(g.Add(g.MatMul(g.rounded(state), weights), g.rounded(outside)))]

    loop = g.Loop(
        g.input(value=np.array(3)), None, x, body=g.subgraph(body, np.int64, bool, "f4", scalars=2)
    )
    branches = {
        "then_branch": g.subgraph(lambda: g.rounded(outside)),
        "else_branch": g.subgraph(lambda: x),
    }
    g.agrees(loop, g.If(g.input(value=np.array(True)), **branches))
