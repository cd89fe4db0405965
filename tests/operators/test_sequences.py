"""Sequences and optionals of static length, inside a graph."""

import numpy as np
import onnx

from tests.support import graphs
from tests.support.cases import Cases, both_ways, ints
from tests.support.refusals import refused


@both_ways
def test_sequences(varies):
    g = Cases(18, varies)
    x = g.sized(5, 3, axes=[1])
    rows = g.SplitToSequence(x, keepdims=0)
    g.add(g.SequenceLength(rows), g.SequenceAt(rows, np.int64(-2)))
    changed = g.SequenceErase(g.SequenceInsert(rows, g.sized(3), np.int64(-1)), np.int64(0))
    g.add(g.ConcatFromSequence(changed, axis=-1, new_axis=1))
    g.add(g.ConcatFromSequence(g.SequenceErase(g.SplitToSequence(x, ints(1, 3, 1))), axis=0))
    g.add(g.SequenceAt(g.SplitToSequence(x, np.int64(2)), np.int64(2)))
    g.add(g.ConcatFromSequence(g.SequenceInsert(g.SequenceEmpty(), x), axis=0))
    held = g.Optional(g.SequenceConstruct(x, g.Neg(x)))
    g.add(g.OptionalHasElement(held), g.SequenceAt(g.OptionalGetElement(held), np.int64(1)))
    g.verify(0)


def model(body):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18]> main (float[3,2] x) => (y) {{ {body} }}
    """)


def test_a_loop_that_fills_a_sequence_and_a_map_over_it():
    filling = model("""
        three = Constant<value_int = 3>()  yes = Constant<value = bool {1}>()
        empty = SequenceEmpty()
        rows = Loop(three, yes, empty) <body = turn (i, go, before) => (again, after) {
            again = Identity(go)  row = Gather(x, i)  after = SequenceInsert(before, row)
        }>
        scaled = SequenceMap(rows, x) <body = each (a, b) => (c) { c = Mul(a, b) }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(scaled)
    """)
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.testing.assert_array_equal(graphs.run(filling, {"x": x})[0], x[:, None] * x)


def test_a_sequence_is_given_as_an_output_for_each_item():
    g = Cases(18)
    x = g.input(3, 2)
    rows, held, empty = g.SplitToSequence(x), g.Optional(x), g.SequenceEmpty()
    with g.compile(rows, held, empty) as compiled:
        results = compiled.run(g.feeds)
    assert list(results) == [f"{rows}.0", f"{rows}.1", f"{rows}.2", held]
    graphs.assert_close(results.values(), [*g.feeds[x][:, None], g.feeds[x]])


def test_what_would_need_a_sequence_at_run_time_is_refused():
    with refused("Relu", "cannot be sequence"):
        graphs.run(model("s = SplitToSequence(x)  y = Relu(s)"), {})
    g = Cases(18, varies=True)
    with refused("the number of its tensors must be known at compile time"):
        g.plan(g.SplitToSequence(g.sized(4)), dims=g.dims)
    g.refuses(g.SequenceAt(g.SequenceConstruct(g.input(2)), np.int64(1)), "out of range")
