"""Sequences and optionals whose contents only a run can tell."""

import itertools

import numpy as np
import onnx
import pytest

from tests.support.graphs import Graph, assert_close, reference
from tests.support.refusals import refused

F32, I64 = np.float32, np.int64
TRUE, ZERO = np.array(True), np.array(0)


def rows(g, x, *counts, width=3):
    return [{x: g.normal(n, width)} for n in counts]


def is_positive(g, x):
    return g.Greater(g.ReduceSum(x, keepdims=0), F32(0))


@pytest.mark.parametrize("optimize", [True, False])
def test_splitting_an_open_axis_and_joining_along_any(optimize):
    g = Graph(18)
    x, length = g.input(4, 3, declared=["n", "m"]), g.input(value=2)
    outputs = []
    for axis in (0, 1):
        vectors = g.SplitToSequence(x, axis=axis, keepdims=0)
        outputs += [g.ConcatFromSequence(vectors, axis=a, new_axis=1) for a in (0, -1)]
        outputs += [g.SequenceAt(g.SplitToSequence(x, np.array(1), axis=axis, keepdims=0), ZERO)]
        for parts in (g.SplitToSequence(x, n, axis=axis) for n in (np.array(2), length)):
            outputs += [g.SequenceLength(parts), g.SequenceAt(parts, np.array(-1))]
            outputs += [g.ConcatFromSequence(parts, axis=axis)]
    feeds = ({x: g.normal(n, m), length: np.array(m)} for n, m in ((1, 1), (4, 3), (7, 2), (2, 9)))
    g.check_each(outputs, feeds, 0, optimize=optimize)


def test_a_split_from_data_and_a_map_over_it():
    g = Graph(18)
    x, lengths = g.input(4, 3, declared=["n", "m"]), g.input(value=[1, 3], declared=["k"])
    parts = g.SplitToSequence(x, lengths)

    def body(part, other, whole):
        return [g.Softmax(g.Add(part, other), axis=0), g.MatMul(whole, g.Transpose(part))]

    graph = g.subgraph(body, F32, F32, F32)
    for output in graph.output:  # onnxruntime needs their types.
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    soft, products = g.SequenceMap(parts, parts, x, body=graph, outputs=2)
    outputs = [g.ConcatFromSequence(soft, axis=0), g.ConcatFromSequence(products, axis=1)]
    splits = ([1], [2, 0, 5], [1] * 70)
    g.check_each(outputs, ({x: g.normal(sum(n), 3), lengths: np.array(n)} for n in splits))


def test_repeat_interleave_as_pytorch_writes_it():
    g = Graph(18)
    x, counts = g.input(2, 3, declared=["n", "m"]), g.input(value=[1, 3], declared=["n"])
    ones = g.ConstantOfShape(g.Shape(counts), value=onnx.numpy_helper.from_array(np.array([1])))
    each_count, each_row = g.SplitToSequence(counts, ones), g.SplitToSequence(x, ones)

    def body(index, going, so_far):
        shape = g.Concat(g.SequenceAt(each_count, index), [1], axis=0)
        return [going, g.SequenceInsert(so_far, g.Expand(g.SequenceAt(each_row, index), shape))]

    repeated = g.loop(g.Size(counts), TRUE, [g.SequenceEmpty()], body, dtypes=[[F32]])
    feeds = (
        {x: g.normal(len(n), 3), counts: np.array(n)} for n in ([2], [0, 3, 1], [0], [2] * 2000)
    )
    g.check_each([g.ConcatFromSequence(repeated, axis=0)], feeds, 0)


@pytest.mark.parametrize("is_static", [True, False])
def test_positions_from_data(is_static):
    g = Graph(18)
    x, place = g.input(5, 3, declared=[5 if is_static else "n", "m"]), g.input(value=0)
    parts = g.SplitToSequence(x, np.array(2))
    longer, shorter = g.SequenceInsert(parts, g.Neg(x), place), g.SequenceErase(parts, place)
    changed = (longer, shorter, g.SequenceInsert(g.SequenceErase(longer), x))
    outputs = [g.SequenceAt(parts, place), *(g.ConcatFromSequence(s, axis=0) for s in changed)]
    g.check_each(outputs, ({place: np.array(n)} for n in range(-3, 3)), 0)


def test_a_position_from_data_among_tensors_of_any_rank_keeps_memory_fixed():
    g = Graph(18)
    place = g.input(value=0)
    y = g.SequenceAt(g.SequenceConstruct(g.input(2), g.input(3, 2), g.input(4)), place)
    assert not g.plan(y).graph.is_open
    g.check_each([g.Neg(y)], ({place: np.array(n)} for n in range(-3, 3)), 0)


def test_what_does_not_fit_ends_the_run_and_names_its_node():
    g = Graph(18)
    x, lengths = g.input(4, 3, declared=["n", "m"]), g.input(value=[2, 2], declared=["k"])
    at, erased = g.input(value=0), g.input(value=0)
    parts = g.SplitToSequence(x, lengths)
    kept = g.SequenceErase(parts, erased)
    outputs = [g.SequenceAt(parts, at), g.ConcatFromSequence(kept, axis=1)]
    with g.compile(*outputs) as model:
        for operator, name, value in (
            ("SequenceAt", at, 2),
            ("SequenceAt", at, -3),
            ("SequenceAt", at, 2**40),
            ("SequenceErase", erased, 2),
            ("ConcatFromSequence", lengths, [1, 1, 2]),
            ("ConcatFromSequence", lengths, [4]),
            ("SplitToSequence", lengths, [2, 3]),
            ("SplitToSequence", lengths, [5, -1]),
        ):
            with refused(f"({operator})"):
                model.run(g.feeds | {name: np.array(value)})
            assert_close(model.run(g.feeds).values(), reference(g.model(*outputs), g.feeds))


@pytest.mark.parametrize("declared", [["n", "m"], [6, 3]], ids=["open", "fixed"])
def test_a_loop_that_pushes_pops_and_reads_its_own_items(declared):
    g = Graph(18)
    x = g.input(6, 3, declared=declared)

    def body(index, going, stack, pair):
        row = g.Gather(x, index)
        is_empty = g.Equal(g.SequenceLength(stack), ZERO)
        row = g.branch(is_empty, lambda: row, lambda: g.Add(row, g.SequenceAt(stack, np.array(-1))))
        stack = g.branch(
            g.Or(is_empty, is_positive(g, row)),
            lambda: g.SequenceInsert(stack, row),
            lambda: g.SequenceErase(stack),
        )
        swapped = g.SequenceConstruct(g.SequenceAt(pair, np.array(1)), g.Neg(row))
        return [going, stack, swapped, row]

    state = [g.SequenceEmpty(), g.SequenceConstruct(g.Gather(x, ZERO), g.Gather(x, ZERO))]
    count = g.Gather(g.Shape(x), ZERO)
    stack, pair, trail = g.loop(count, TRUE, state, body, outputs=3, dtypes=[[F32]] * 2)
    lists = (g.SequenceInsert(stack, g.Gather(x, ZERO)), pair)
    outputs = [trail, *(g.ConcatFromSequence(each, axis=0, new_axis=1) for each in lists)]
    g.check_each(outputs, rows(g, x, *([1, 2, 9, 40] if "n" in declared else [6] * 4)))


def nested_filling(g, x, trips):
    def inner(index, going, items):
        part = g.Slice(x, [0], g.Unsqueeze(g.Mod(index, np.array(3)), [0]))
        keeps = g.Less(index, np.array(5))
        return [going, g.branch(keeps, lambda: g.SequenceInsert(items, part), lambda: items)]

    def outer(index, going, items):
        return [going, g.loop(index, TRUE, [g.SequenceInsert(items, x)], inner, dtypes=[[F32]])]

    return g.loop(trips, TRUE, [g.SequenceConstruct(x)], outer, dtypes=[[F32]])


def test_nested_loops_fill_one_sequence():
    g = Graph(18)
    x, trips = g.input(4, 3), g.input(value=3)
    items = nested_filling(g, x, trips)
    outputs = [g.SequenceLength(items), g.ConcatFromSequence(items, axis=0)]
    g.check_each(outputs, ({trips: np.array(n)} for n in (0, 1, 8, 40, 2)), 0)


def test_a_loop_of_fixed_length_is_unrolled_unless_data_ends_it():
    g = Graph(18)
    x = g.input(4, 3)

    def filled(goes_on):
        def body(index, going, items):
            row = g.Gather(x, index)
            return [goes_on(going, row), g.SequenceInsert(items, row)]

        items = g.loop(np.array(4), TRUE, [g.SequenceEmpty()], body, dtypes=[[F32]])
        return g.ConcatFromSequence(items, axis=0)

    assert not g.plan(filled(lambda going, _: going)).graph.is_open
    g.check_each([filled(lambda _, row: is_positive(g, row))], rows(g, x, *[4] * 6), 0)


def test_branches_that_give_sequences_and_optionals():
    g = Graph(18)
    x, first, second = g.input(2, 3), g.input(value=True), g.input(value=True)
    floats = onnx.helper.make_tensor_type_proto(1, None)
    pair = g.branch(
        first, lambda: g.SequenceConstruct(x, x), lambda: g.SplitToSequence(g.Neg(x), axis=0)
    )
    some = g.branch(second, lambda: pair, lambda: g.SequenceInsert(pair, g.Exp(x), ZERO))
    mixed = g.branch(
        second, lambda: g.SequenceConstruct(g.Flatten(x), g.ReduceMax(x, keepdims=0)), lambda: some
    )
    maybe = g.branch(first, lambda: g.Optional(g.Relu(x)), lambda: g.Optional(type=floats))
    has = g.OptionalHasElement(maybe)
    outputs = [has, g.branch(has, lambda: g.OptionalGetElement(maybe), lambda: x)]
    outputs += [g.ConcatFromSequence(some, axis=0), g.SequenceAt(mixed, np.array(-1))]
    choices = itertools.product(map(np.array, (True, False)), repeat=2)
    g.check_each(outputs, ({first: a, second: b} for a, b in choices))
    with refused("(OptionalGetElement)"):
        g.feeds[first] = ~TRUE
        g.run(g.OptionalGetElement(maybe))


def test_a_loop_that_fills_an_optional():
    g = Graph(18)
    x = g.input(4, 3, declared=["n", "m"])

    def body(index, going, best):
        row = g.Gather(x, index)
        return [going, g.branch(is_positive(g, row), lambda: g.Optional(row), lambda: best)]

    nothing = g.Optional(type=onnx.helper.make_tensor_type_proto(1, None))
    last = g.loop(g.Gather(g.Shape(x), ZERO), TRUE, [nothing], body, dtypes=[{F32}])
    y = g.branch(g.OptionalHasElement(last), lambda: g.OptionalGetElement(last), lambda: x)
    g.check_each([y], [*rows(g, x, 0, 1, 5, 9), {x: -np.ones((2, 3), F32)}], 0)
