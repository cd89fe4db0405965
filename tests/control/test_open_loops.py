"""Branches and loops in builds whose memory grows."""

import itertools

import numpy as np
import pytest

from onnc_wasm.ir import sizes
from onnc_wasm.ir.primitives import Loop, walk
from onnc_wasm.ir.program import calls_in
from tests.support.graphs import Graph, assert_close

F32 = np.float32
TRUE, ZERO = np.array(True), np.array(0)

pytestmark = pytest.mark.usefixtures("sanitizing")


def counts(name, *values):
    return ({name: np.array(value)} for value in values)


def repeated(g, trips, state, change):
    return g.loop(trips, TRUE, [state], lambda _, going, x: [going, change(x)])


def test_there_is_no_limit_and_state_may_double():
    g = Graph()
    x, trips, doublings = g.input(2, 3, declared=["n", "m"]), g.input(value=3), g.input(value=2)

    def body(index, going, cache):
        row = g.Add(x, g.Cast(index, to=1))
        return [going, g.Concat(cache, row, axis=1), row]

    outputs = g.loop(trips, TRUE, [x], body, outputs=2)
    outputs.append(repeated(g, doublings, x, lambda s: g.Concat(s, g.Neg(s), axis=0)))
    outputs.append(repeated(g, g.Div(doublings, np.array(2)), x, lambda s: g.Tile(s, [2, 2])))
    assert not g.plan(*outputs).graph.notes
    feeds = [(2, 3, 1, 0), (1, 1, 3000, 14), (0, 2, 5, 3), (3, 0, 2, 1), (5, 4, 40, 9)]
    named = (
        {x: g.normal(n, m), trips: np.array(t), doublings: np.array(d)} for n, m, t, d in feeds
    )
    g.check_each(outputs, named, 0)


def test_nested_loops_that_stack_and_stop():
    g = Graph()
    x, trips = g.input(2, 3, declared=["n", "m"]), g.input(value=3)

    def inner(index, _, state):
        return [g.Less(index, trips), g.Tanh(g.Add(state, x)), state]

    def outer(index, _, state):
        state, rows = g.loop(np.array(10**9), TRUE, [state], inner, outputs=2)
        return [g.Less(index, trips), state, rows]

    outputs = g.loop(None, TRUE, [x], outer, outputs=2)
    sizes_and_trips = itertools.product((1, 4), (0, 1, 20))
    g.check_each(outputs, ({x: g.normal(n, 3), trips: np.array(t)} for n, t in sizes_and_trips))


def test_no_iterations():
    g = Graph()
    x, trips = g.input(2, 3, declared=["n", "m"]), g.input(value=0)
    outputs = g.loop(trips, TRUE, [x], lambda _, c, s: [c, g.Concat(s, x, axis=0), x], outputs=2)
    with g.compile(*outputs) as model:
        for count in (0, 2, 0):
            value = g.feeds[x]
            expected = [np.tile(value, (count + 1, 1)), np.tile(value, (count, 1, 1))]
            assert_close(model.run(g.feeds | {trips: np.array(count)}).values(), expected, 0)


@pytest.mark.parametrize("declared", [["n", "m"], [2, 3]], ids=["open", "fixed"])
def test_state_that_starts_empty_and_is_read_only_inside(declared):
    g = Graph()
    x, trips = g.input(2, 3, declared=declared), g.input(value=3)

    def body(_, going, cache, h):
        h = g.Softmax(g.MatMul(g.Exp(h), g.normal(3, 3)))
        cache = g.Concat(cache, h, axis=0)
        return [going, cache, g.Softmax(g.Add(x, g.ReduceSum(cache, [0])))]

    _, h = g.loop(trips, TRUE, [np.zeros((0, 3), F32), x], body, outputs=2)
    g.check_each([h], counts(trips, 1, 9, 2))


def test_fixed_inputs_get_memory_that_grows_where_a_plan_would_be_vast():
    g = Graph()
    x, trips = g.input(1, 64), g.input(value=2)

    def nest(depth, state):
        if depth == 0:
            return g.Concat(state, x, axis=0)
        return repeated(g, trips, state, lambda inner: nest(depth - 1, inner))

    assert not g.plan(nest(1, x)).graph.is_open
    y = nest(3, x)
    assert g.plan(y).graph.is_open
    g.check_each([y], counts(trips, 0, 2, 11), 0)


def work_within_loops(program):
    """The sizes of all that is written again in each iteration."""
    loops = (s.primitive for s in walk(program.graph.steps) if isinstance(s.primitive, Loop))
    return [view.size for loop in loops for _, call in calls_in(loop.body) for view in call.writes]


@pytest.mark.parametrize(
    "declared, with_branch", [(["n", "m"], True), ([2, 3], True), ([2, 3], False)]
)
def test_appending_does_not_copy_what_is_there(declared, with_branch):
    g = Graph(18)
    x, trips = g.input(2, 3, declared=declared), g.input(value=3)

    def body(index, going, rows, columns, some):
        row = g.Add(x, g.Cast(index, to=1))
        is_even = g.Equal(g.Mod(index, np.array(2)), ZERO)
        some = g.branch(is_even, lambda: g.Concat(some, row, axis=0), lambda: some)
        return [going, g.Concat(rows, row, axis=0), g.Concat(columns, row, x, axis=1), some]

    def outer(_, going, items, rows):
        def inner(_, going, items):
            return [going, g.SequenceInsert(items, g.Neg(x))]

        items = g.loop(np.array(2), None, [g.SequenceInsert(items, x)], inner, dtypes=[[F32]])
        return [going, items, repeated(g, np.array(2), rows, lambda s: g.Concat(s, x, axis=0))]

    if "n" in declared:
        items, rows = g.loop(trips, TRUE, [g.SplitToSequence(x), x], outer, 2, [[F32], F32])
        outputs = [g.SequenceAt(items, np.array(-2)), rows]
    else:
        outputs = [repeated(g, trips, x, lambda s: g.Concat(s, x, axis=1))]
        assert not g.plan(*outputs).graph.is_open
    outputs += g.loop(trips, TRUE, [x] * 3, body, outputs=3) if with_branch else []
    for size in work_within_loops(g.plan(*outputs)):
        assert all(symbol.given for symbol in sizes.symbols(size))
    g.check_each(outputs, counts(trips, 0, 1, 1000, 6), 0)


def test_what_was_there_before_an_append_is_left_as_it_was():
    g = Graph()
    x, trips = g.input(2, 3, declared=["n", "m"]), g.input(value=3)

    def body(index, going, either, popped, earlier):
        row = g.Add(x, g.Cast(index, to=1))
        plus, minus = (g.Concat(either, each, axis=0) for each in (row, g.Neg(row)))
        chosen = g.branch(g.Less(index, np.array(2)), lambda: plus, lambda: minus)
        pushed = g.Concat(g.Slice(popped, [0], [-1]), row, axis=0)
        return [going, chosen, pushed, g.Concat(earlier, g.Slice(popped, [-1], [2**40]), axis=0)]

    g.check_each(g.loop(trips, TRUE, [x] * 3, body, outputs=3), counts(trips, 0, 1, 5), 0)


def test_branches_whose_results_differ_in_open_sizes():
    g = Graph()
    x, condition = g.input(2, 3, declared=["n", "m"]), g.input(value=True)
    y = g.branch(condition, lambda: g.MatMul(x, g.Transpose(x)), lambda: g.Tile(x, [3, 1]))
    z = g.branch(g.Greater(g.Size(y), np.array(9)), lambda: g.Transpose(y), lambda: g.Relu(x))
    cases = itertools.product((True, False), ((1, 1), (40, 2), (0, 3), (2, 50)))
    feeds = ({condition: np.array(taken), x: g.normal(*shape)} for taken, shape in cases)
    g.check_each([g.Exp(g.Neg(g.Abs(y))), z, g.Shape(z)], feeds)


@pytest.mark.parametrize("operator, gates", [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_at_any_batch_and_length(operator, gates):
    g = Graph()
    x = g.input(2, 2, 3, declared=["length", "batch", 3])
    lengths = g.input(value=np.ones(2, np.int32), declared=["batch"])
    start = g.input(2, 2, 4, declared=[2, "batch", 4])
    weights = [g.normal(2, gates * 4, n, scale=0.5) for n in (3, 4)]
    both = {"direction": "bidirectional", "hidden_size": 4, "outputs": 2}
    outputs = g.node(operator, x, *weights, **both)
    outputs += g.node(operator, x, *weights, g.normal(2, gates * 8), lengths, start, **both)

    def feeds(length, batch):
        some = g.random.integers(0, length + 1, batch, np.int32)
        return {x: g.normal(length, batch, 3), lengths: some, start: g.normal(2, batch, 4)}

    g.check_each(outputs, itertools.starmap(feeds, itertools.product((1, 2, 30), (1, 5))))
    with g.compile(*outputs) as model:
        for length, batch in ((0, 3), (3, 0), (0, 0)):
            expected = [np.zeros((length, 2, batch, 4), F32), np.zeros((2, batch, 4), F32)]
            assert_close(model.run(feeds(length, batch)).values(), expected * 2, 0)
