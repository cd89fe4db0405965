"""A model past a limit is refused before it takes the memory that it asks for."""

import re
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnc_wasm import compiler, limits
from onnc_wasm.lower.algebra.tensor import MAX_CONSTANT_RANGE
from tests.support.cases import floats, ints
from tests.support.graphs import Graph, assert_close
from tests.support.refusals import refused
from tests.support.shared import CHECKOUT

MEGA = 10**6
TOO_LARGE, NO_ROOM = "a tensor may have 2,147,483,647 elements", "WebAssembly has 4 GiB"


def declared(g, *shape):
    return g.input(1, declared=shape)


def repeatedly(step, value, count):
    for _ in range(count):
        value = step(value)
    return value


def sparse(*shape):
    parts = numpy_helper.from_array(floats(1), "values"), numpy_helper.from_array(ints(0))
    return helper.make_sparse_tensor(*parts, shape)


def vast_weight(g):
    tensor = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=[MEGA, MEGA], raw_data=b"four")
    return g.Constant(value=tensor)


def counting(g, count):
    return g.Range(np.int64(0), np.int64(count), np.int64(1))


def doubled(g, count):
    return repeatedly(lambda x: g.Concat(x, x, axis=0), floats(1, 2), count)


def filled(g, *shape):
    return g.ConstantOfShape(ints(*shape), value=numpy_helper.from_array(floats(2)))


def indices(g, count):
    return [g.input(value=ints(1)) for _ in range(count)]


def mel(g, bands, length):
    return g.MelWeightMatrix(*map(np.int64, (bands, length, 8000)), *map(np.float32, (1, 99)))


def byte_filters(g, count):
    one, zero = np.float32(1), np.uint8(0)
    x, w = np.ones((1, 1, 1, 1), np.uint8), g.Expand(np.uint8([1]), ints(count, 1, 1, 1))
    return g.QLinearConv(g.input(value=x), one, zero, w, one, zero, one, zero)


VAST = {
    "input": (lambda g: g.Relu(declared(g, MEGA, MEGA)), TOO_LARGE),
    "empty input": (lambda g: g.Relu(declared(g, 0, 2**62)), TOO_LARGE),
    "weight": (vast_weight, TOO_LARGE),
    "memory": (lambda g: g.Add(declared(g, 2**29), declared(g, 2**29)), NO_ROOM),
    "broadcast": (lambda g: g.Add(declared(g, MEGA, 1), declared(g, MEGA)), TOO_LARGE),
    "ConstantOfShape": (lambda g: filled(g, MEGA, MEGA), TOO_LARGE),
    "summed away": (lambda g: g.ReduceSum(filled(g, MEGA, MEGA)), TOO_LARGE),
    "as a matrix": (lambda g: g.MatMul(declared(g, 1, 40_000), filled(g, 40_000, 40_000)), NO_ROOM),
    "as filters": (
        lambda g: g.Conv(declared(g, 1, 14_000, 8, 8), filled(g, 14_000, 14_000, 3, 3)),
        NO_ROOM,
    ),
    "Expand": (lambda g: g.Expand(floats(1, 2), ints(MEGA, MEGA, 2)), TOO_LARGE),
    "Tile": (lambda g: g.Tile(floats(1, 2), ints(2**40)), TOO_LARGE),
    "Tile in range": (lambda g: g.Tile(floats(1, 2), ints(10**9)), NO_ROOM),
    "Range": (lambda g: counting(g, 2**40), "too many"),
    "Range in range": (lambda g: counting(g, 2 * 10**9), NO_ROOM),
    "Pad": (lambda g: g.Pad(floats(1, 2), ints(0, 2**40)), TOO_LARGE),
    "Pad by reflection": (lambda g: g.Pad(floats(1, 2), ints(0, 2**40), mode="reflect"), TOO_LARGE),
    "Resize": (lambda g: g.Resize(floats(1, 2), None, None, ints(2**40)), "cannot go from"),
    "OneHot": (lambda g: g.OneHot(ints(1), np.int64(2 * 10**9), floats(0, 1)), NO_ROOM),
    "EyeLike": (lambda g: g.EyeLike(declared(g, 1, 10**9)), NO_ROOM),
    "mel bands": (lambda g: mel(g, 10**9, 16), "too large"),
    "mel bins": (lambda g: mel(g, 8, 10**9), "too large"),
    "8-bit filters": (lambda g: byte_filters(g, 2**31 - 9), NO_ROOM),
    "doubling": (lambda g: doubled(g, 40), TOO_LARGE),
    "many constants": (lambda g: repeatedly(g.Neg, doubled(g, 23), 100), "constants computed"),
    "many tables": (
        lambda g: g.Sum(*(g.OneHot(at, np.int64(MEGA), floats(0, 1)) for at in indices(g, 200))),
        "constants computed",
    ),
    "strings": (lambda g: g.Constant(value_strings=["a" * MEGA, *[""] * 1000]), "at one width"),
    "sparse": (lambda g: g.Constant(sparse_value=sparse(MEGA, MEGA)), TOO_LARGE),
    "sparse in range": (lambda g: g.Constant(sparse_value=sparse(10**9)), "once they are dense"),
    "input rank": (lambda g: g.Relu(declared(g, *[1] * 33)), "33 axes"),
    "inner rank": (lambda g: g.Reshape(floats(1), ints(*[1] * 100)), "100 axes"),
}


@pytest.mark.parametrize("name", VAST)
def test_a_vast_tensor_is_refused_in_little_memory(name):
    g, (make, cause) = Graph(), VAST[name]
    model = g.model(make(g))
    tracemalloc.start()  # numpy reports to it, even what is allocated and never touched.
    try:
        with refused(cause):
            compiler.plan(model)
        assert tracemalloc.get_traced_memory()[1] < 10**9
    finally:
        tracemalloc.stop()


def test_a_vast_sequence_is_not_unrolled():
    g = Graph()
    program = compiler.plan(g.model(g.SequenceLength(g.SplitToSequence(declared(g, 10**9)))))
    assert len(program.calls) < 10


def test_sizes_count_at_the_top_of_their_range():
    g = Graph()
    with refused("input 'v0'", TOO_LARGE):
        compiler.plan(g.model(g.Relu(declared(g, "n", "n"))), dims={"n": (1, MEGA)})


def test_what_is_too_large_to_fold_is_computed_by_the_run():
    g, count = Graph(), MAX_CONSTANT_RANGE + 12_345
    x = g.normal(1, 4100)
    model = g.model(counting(g, count), g.MatMul(g.input(value=x), filled(g, 4100, 4100)))
    program = compiler.plan(model)
    assert program.weight_bytes < 100_000
    with compiler.instantiate(program) as compiled:
        expected = [np.arange(count), np.full((1, 4100), 2 * x.sum())]
        assert_close(compiled.run(g.feeds).values(), expected, 1e-4)


def test_many_repeated_matrices_are_not_all_spelled_out():
    g = Graph()
    y = repeatedly(lambda x: g.MatMul(x, filled(g, 2000, 2000)), g.input(1, 2000), 400)
    assert compiler.plan(g.model(y)).weight_bytes < 10**8


def test_a_size_squared_again_and_again():
    g = Graph()
    shape = g.Shape(g.input(2, declared=["n"]))
    g.check(repeatedly(lambda n: g.Mul(n, n), shape, 5), dims={"n": (1, 3)})


def test_the_highest_rank_works():
    g = Graph()
    x = g.input(*[2, 1, 1, 1] * (limits.MAX_RANK // 4))
    g.check(g.Add(g.Relu(g.Transpose(x)), floats(1, 2)))


def calling(depth, calls):
    """Functions that each call the next `calls` times, down to a Neg."""
    g = Graph()
    model = g.model(g.node("f0", g.input(2), domain="local"))
    for level in range(depth):
        operator, domain = (f"f{level + 1}", "local") if level + 1 < depth else ("Neg", "")
        nodes = [
            helper.make_node(operator, [f"x{i}"], [f"x{i + 1}"], domain=domain)
            for i in range(calls)
        ]
        model.functions.append(
            helper.make_function(
                "local", f"f{level}", ["x0"], [f"x{calls}"], nodes, model.opset_import
            )
        )
    return model


def branching(depth):
    """Built in place, since protobuf refuses to copy what is nested too deep."""
    g = Graph()
    x, condition = g.input(2), g.input(value=True)
    model = g.model("y0")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=[condition], output=[f"y{level}"])
        graph, other = (
            node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            for name in ("then_branch", "else_branch")
        )
        other.node.add(op_type="Abs", input=[x], output=[f"z{level}"])
        other.output.add(name=f"z{level}")
        graph.output.add(name=f"y{level + 1}")
    graph.node.add(op_type="Neg", input=[x], output=[f"y{depth}"])
    return model


@pytest.mark.parametrize("nest", [branching, lambda depth: calling(depth, 1)], ids=["If", "calls"])
def test_nesting(tmp_path, nest):
    with compiler.instantiate(compiler.plan(nest(limits.MAX_NESTING))) as model:
        feeds = {"v0": floats(1, -2), "v1": True}
        results = model.run({port.name: feeds[port.name] for port in model.manifest.inputs})
        assert_close(results.values(), [floats(-1, 2)])
    for depth in (limits.MAX_NESTING + 1, 40):
        (tmp_path / "model.onnx").write_bytes(nest(depth).SerializeToString())
        with refused("model.onnx", "nested more than 24 deep"):
            compiler.plan(tmp_path / "model.onnx")


def test_a_long_chain_of_functions_does_not_exhaust_the_stack():
    with refused("nested"):
        compiler.plan(calling(5000, 1))


def test_functions_that_multiply_are_refused_unexpanded():
    with refused("over 250,000 nodes"):
        compiler.plan(calling(12, 10))


def test_nodes_count_as_often_as_they_are_lowered(monkeypatch):
    g = Graph()
    x = g.input(2)
    # A loop that carries a sequence is unrolled.
    body = g.subgraph(lambda _, go, items: [go, g.SequenceInsert(items, x)], "i8", "?", "f4")
    items = g.Loop(np.int64(100), None, g.SequenceConstruct(x), body=body)
    model = g.model(g.ConcatFromSequence(items, axis=0))
    assert compiler.plan(model).graph.outputs
    monkeypatch.setattr(limits, "MAX_NODES", 50)
    with refused("Loop", "over 50 nodes"):
        compiler.plan(model)


def test_the_page_states_the_limits():
    page = (CHECKOUT / "docs" / "limits.md").read_text()
    stated = set(re.findall(r"\d[\d,]*\d(?: MiB)?", page))
    counts = (limits.MAX_ELEMENTS, limits.MAX_RANK, limits.MAX_NODES, limits.MAX_NESTING)
    assert {f"{count:,}" for count in (*counts, limits.LOOP_LIMIT)} <= stated
    amounts = (limits.MAX_SPARSE_BYTES, limits.MAX_TEXT_BYTES, limits.FOLDED_BYTES)
    assert {f"{n >> 20} MiB" for n in amounts} <= stated
