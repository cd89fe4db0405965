"""Loop and Scan."""

import itertools

import numpy as np
import pytest

from onnc_wasm import compiler, extend
from onnc_wasm.lower.nodes import registry
from tests.support.graphs import Graph, assert_close
from tests.support.refusals import refused

F32, I64 = np.float32, np.int64
TRUE = np.array(True)


def counts(name, *values):
    return ({name: np.array(value)} for value in values)


@pytest.mark.parametrize("optimize", [True, False])
def test_all_of_the_state_changes_at_once(optimize):
    g = Graph()
    trips, weights = g.input(value=3), g.normal(4, 4, scale=0.5)

    def body(index, going, a, b, c, same):
        mixed = g.Tanh(g.Add(g.MatMul(a, weights), g.Mul(b, same)))
        return [going, b, mixed, g.Transpose(c), same, g.Add(a, g.Cast(index, to=1)), c]

    outputs = g.loop(trips, TRUE, [g.input(4, 4) for _ in range(4)], body, outputs=6)
    g.check_each(outputs, counts(trips, 1, 2, 7), optimize=optimize)


def test_no_iterations_leave_the_state_and_stack_nothing():
    g = Graph()
    x, trips, starts = g.input(3), g.input(value=0), g.input(value=True)
    outputs = g.loop(trips, starts, [x], lambda _, c, s: [c, g.Neg(s), s], outputs=2)
    expected = [g.feeds[x], np.zeros((0, 3), F32)]
    with g.compile(*outputs) as model:
        for changes in ({}, {trips: np.array(-5)}, {trips: np.array(4), starts: ~TRUE}):
            assert_close(model.run(g.feeds | changes).values(), expected)


def test_a_fixed_count_gives_a_fixed_shape():
    g = Graph()
    x = g.input(5, 3)

    def body(index, going, total):
        total = g.Add(total, g.Gather(x, index))
        return [going, total, total]

    outputs = g.loop(np.array(5), TRUE, [np.zeros(3, F32)], body, outputs=2)
    assert compiler.plan(g.model(*outputs)).graph.outputs[outputs[1]].shape == (5, 3)
    g.check(*outputs)


def collatz(g, start, keeps_trail):
    one = np.array(1)

    def body(index, _, n, __):
        is_odd = g.Equal(g.Mod(n, one + 1), one)
        n = g.Where(is_odd, g.Add(g.Mul(n, 3 * one), one), g.Div(n, 2 * one))
        return [g.Greater(n, one), n, index] + [n] * keeps_trail

    return g.loop(None, TRUE, [start, one], body, outputs=2 + keeps_trail, dtypes=[I64, I64])


def test_a_while_loop_has_a_limit_only_if_it_stacks():
    g = Graph()
    start = g.input(value=27)  # Takes 111 turns.
    g.check_each(collatz(g, start, False), counts(start, 27, 2, 97), loop_limit=5)
    trail = collatz(g, start, True)
    g.check_each(trail, counts(start, 27, 2, 6), loop_limit=111)
    (note,) = compiler.plan(g.model(*trail), loop_limit=110).graph.notes
    assert "110 iterations" in note and "--loop-limit" in note
    with refused("a loop ran past its limit"):
        g.run(*trail, loop_limit=110)


def test_a_counted_loop_ignores_its_body_s_condition():
    g = Graph()
    x = g.input(2)
    y = g.loop(np.array(3), None, [x], lambda _, c, s: [g.Not(c), g.Add(s, s)])
    assert_close(g.run(y), [8 * g.feeds[x]])


@pytest.mark.parametrize("optimize", [True, False])
def test_state_that_grows_and_shrinks(optimize):
    g = Graph()
    trips, row = g.input(value=3), g.input(2, 1)

    def body(_, going, cache, rest, lagging):
        mean = g.Add(g.ReduceMean(cache, axes=[1]), row)
        return [going, g.Concat(cache, mean, axis=1), g.Slice(rest, [1], [99]), g.Neg(cache)]

    outputs = g.loop(trips, TRUE, [g.input(2, 1), g.input(6), g.input(2, 3)], body, outputs=3)
    g.check_each(outputs, counts(trips, 0, 1, 5, 12), loop_limit=12, optimize=optimize)


def test_state_that_outgrows_its_room_is_a_fault():
    g = Graph()
    y = g.loop(np.array(12), TRUE, [g.input(1)], lambda _, c, s: [c, g.Concat(s, s, axis=0)])
    with refused("out of the range"):
        g.run(y)


def test_nested_loops_with_a_branch_and_slices_by_a_counter():
    g = Graph()
    x = g.input(8, 3, declared=["n", 3])

    def outer(row, going, place):
        def inner(index, going, total):
            is_even = g.Equal(g.Mod(index, np.array(2)), np.array(0))
            then = g.subgraph(lambda: g.Add(total, g.Gather(x, index)))
            otherwise = g.subgraph(lambda: g.Sub(total, g.Gather(x, row)))
            return [going, g.If(is_even, then_branch=then, else_branch=otherwise)]

        following = g.Add(place, [1])
        prefix = g.ReduceSum(g.Slice(x, [0], following), [0], keepdims=0)
        total = g.loop(row, TRUE, [prefix], inner)
        return [going, following, total, g.Slice(x, place, following)]

    rows = g.Gather(g.Shape(x), np.array(0))
    outputs = g.loop(rows, TRUE, [np.array([0])], outer, outputs=3, dtypes=[I64])
    g.check_each(outputs, ({x: g.normal(n, 3)} for n in (1, 2, 8)), dims={"n": (1, 8)})


def test_rows_must_keep_their_shape():
    g = Graph()
    x = g.input(4)

    def body(index, going):
        return [going, g.Slice(x, [0], g.Unsqueeze(index, [0]))]

    with refused("do not fit together"):
        g.run(g.loop(np.array(3), TRUE, [], body))


def test_state_must_keep_its_rank():
    g = Graph()
    y = g.loop(np.array(3), TRUE, [g.input(2)], lambda _, c, s: [c, g.Unsqueeze(s, [0])])
    with refused("(Loop)", "float32[2] into float32[1, 2]"):
        g.run(y)


def test_scan_along_every_axis_and_direction():
    g = Graph()
    x, y = g.input(3, 3, 3, declared=["n"] * 3), g.input(3, 3, 3, declared=["n"] * 3)

    def body(state, a, b):
        state = g.Tanh(g.Add(g.MatMul(state, a), b))
        return [state, state, g.ReduceMax(a, axes=[0], keepdims=0)]

    outputs = []
    for axis, backwards in itertools.product((0, 1, -1), (0, 1)):
        outputs += g.Scan(
            *(g.ReduceMean(x, axes=[0], keepdims=0), x, y),
            body=g.subgraph(body, F32, F32, F32),
            num_scan_inputs=2,
            scan_input_axes=[axis, 1],
            scan_input_directions=[backwards, 0],
            scan_output_axes=[axis, -1],
            scan_output_directions=[1 - backwards, backwards],
            outputs=3,
        )
    feeds = ({x: g.normal(n, n, n), y: g.normal(n, n, n)} for n in (1, 2, 5))
    g.check_each(outputs, feeds, 1e-4, dims={"n": (1, 5)})


def test_scan_at_opset_8_has_batches_and_lengths():
    g = Graph(opset=8)
    lengths, start, x = g.input(value=[4, 2, 1]), g.input(3, 2), g.input(3, 4, 2)
    body = g.subgraph(lambda total, row: [g.Add(total, row), total], F32, F32)
    outputs = g.Scan(lengths, start, x, body=body, num_scan_inputs=1, directions=[1], outputs=2)
    last, trail = g.feeds[start].copy(), np.zeros((3, 4, 2), F32)
    for sample, length in enumerate(g.feeds[lengths]):
        for turn, row in enumerate(g.feeds[x][sample, :length][::-1]):
            trail[sample, turn] = last[sample]
            last[sample] += row
    assert_close(g.run(*outputs), [last, trail])


def nest(g, depth, trips, state, innermost):
    def body(_, going, inner):
        return [going, nest(g, depth - 1, trips, inner, innermost)]

    return g.loop(trips, TRUE, [state], body) if depth else innermost(state)


@pytest.mark.parametrize("grows", [False, True])
def test_a_body_is_lowered_no_more_often_for_being_nested_deeply(monkeypatch, grows):
    lowered = []

    def counted(x):
        lowered.append(x)
        return extend.concat([x, x.narrow(0, 0, 1)], 0) if grows else x + 1

    monkeypatch.setattr(registry, "plugins", {})
    extend.operator("Neg")(counted)

    def times(depth):
        g, lowered[:] = Graph(), []
        g.plan(nest(g, depth, g.input(value=2), g.input(1), g.Neg), loop_limit=2)
        return len(lowered)

    assert times(20) == times(1) <= 3


def test_state_grows_steadily_through_nested_loops():
    g = Graph()
    trips, row = g.input(value=3), g.input(1, 2)
    y = nest(g, 3, trips, g.input(2, 2), lambda state: g.Concat(g.Neg(state), row, axis=0))
    g.check_each([y], counts(trips, 0, 1, 2, 9), loop_limit=9)


def test_what_follows_an_inner_loop_sees_all_that_it_can_grow_to():
    g = Graph()

    def outer(_, going, total):
        row = nest(g, 1, np.array(4), g.Slice(total, [0], [1]), lambda s: g.Concat(s, s0, axis=0))
        return [going, g.Add(total, g.Reshape(row, [5]))]

    s0 = g.input(1)
    g.check(g.loop(np.array(3), TRUE, [g.input(5)], outer))


def test_a_variable_that_starts_from_a_constant_starts_anew_in_each_iteration():
    g = Graph()
    weights = g.normal(1, 1, 3)

    def body(_, going, x):
        return [going, g.Slice(g.ConvTranspose(x, weights), [1], [5], [2])]

    g.check(g.loop(np.array(3), TRUE, [g.input(1, 1, 4)], body))
