"""The moves that add branches and loops to a random graph."""

import numpy as np
import onnx

from tests.support import random_sizes
from tests.support.random_nodes import F32, move
from tests.support.random_values import MAX_ELEMENTS, ONE, RUNS, Extent, Value


def nested(b, starts, like):
    """Grows a subgraph from `starts`. Gives a value shaped as each of `like`, and its last."""
    outer, b.values = b.values, b.values + starts
    b.depth += 1
    b.grow(b.between(0, 3))
    last, results = b.values[-1], []
    for wanted in like:
        y = b.pick([value for value in b.values if value.shape == wanted.shape][-2:])
        if b.chance(0.4):
            y = b.node("Add", y.shape, y, b.raw("ReduceMean", last, keepdims=0))
        results.append(y)
    b.depth -= 1
    b.values = outer
    return results, last


@move(2)
def branch(b, x):
    if b.depth > 1:
        return None
    like = [x, b.pick(b.values)][: b.between(1, 2)]

    def side():
        results, last = nested(b, [x], like)
        return [*(y.name for y in results), b.raw("Reshape", last, [-1])]

    then, otherwise = b.g.subgraph(side), b.g.subgraph(side)
    condition = b.fed(b.shuffled([True, False, b.chance(0.5)]))
    *names, flat = b.raw(
        "If", condition, then_branch=then, else_branch=otherwise, outputs=len(like) + 1
    )
    if not b.depth and b.chance(0.5):
        b.dead_ends.append(b.raw("Sigmoid", flat))
    return [Value(name, y.shape) for name, y in zip(names, like, strict=True)]


@move(2)
def loop(b, x):
    if b.depth > 1:
        return None
    state, rows = [x, b.pick([x, b.pick(b.values)])][: b.between(1, 2)], []

    def body(_, going, *names):
        current = [Value(name, y.shape) for name, y in zip(names, state, strict=True)]
        results, last = nested(b, current, state)
        rows.append(last)
        if len({y.shape for y in current}) == 1 and b.chance(0.5):
            results[-1] = current[0]  # The state of the turn before, which is about to change.
        # What feeds on itself would soon overflow.
        kept = [y.name if y in current else b.raw("Clip", y, F32(-3), F32(3)) for y in results]
        return [going, *kept, last.name]

    graph = b.g.subgraph(body, np.int64, bool, *[F32] * len(state), scalars=2)
    turns = b.pick([Extent(1), Extent(2), Extent(3), *(n for n in x.shape if max(n) <= 4)])
    count = np.array(turns.fixed)
    if not turns.fixed:
        count = b.raw("Gather", b.raw("Shape", x), np.array(x.shape.index(turns)))
    names = b.raw("Loop", count, np.array(True), *state, body=graph, outputs=len(state) + 1)
    shapes = [*(y.shape for y in state), (turns, *rows[0].shape)]
    values = [Value(*pair) for pair in zip(names, shapes, strict=True)]
    return values[:-1] if 0 in turns else values  # With no rows, onnxruntime loses their shape.


@move(1)
def scan(b, x):
    if b.depth > 1 or x.rank < 2:
        return None
    axis, backwards = b.between(0, x.rank - 1), b.between(0, 1)
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])

    def body(state, row):
        mixed = b.node("Tanh", shape, b.raw("Add", state, row))
        (following, given), _ = nested(b, [Value(row, shape), mixed], [mixed, mixed])
        return [b.raw("Clip", following, F32(-3), F32(3)), given.name]

    graph = b.g.subgraph(body, F32, F32)
    for output in graph.output:  # onnxruntime needs their ranks.
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(1, [None] * len(shape)))
    last, rows = b.raw(
        "Scan",
        *(b.raw("ReduceMean", x, axes=[axis], keepdims=0), x),
        body=graph,
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[backwards],
        scan_output_axes=[axis],
        outputs=2,
    )
    return [Value(last, shape), Value(rows, x.shape)]


@move(1)
def appending_loop(b, x):
    """State that grows in each turn, for as long as an input says."""
    if b.depth:
        return None
    axis, turns = b.between(0, x.rank - 1), Extent([b.between(1, 3) for _ in range(RUNS)])
    last_turn = b.fed([count - 1 for count in turns])

    def body(index, _, cache):
        mean = b.node("ReduceMean", x.resized(axis, ONE), cache, axes=[axis])
        (row,), _ = nested(b, [mean], [mean])
        grown = b.raw("Concat", *b.shuffled([cache, b.raw("Tanh", row)]), axis=axis)
        return [b.raw("Less", index, last_turn), grown]

    graph = b.g.subgraph(body, np.int64, bool, F32, scalars=2)
    cache = b.raw("Loop", np.array(4), np.array(True), x, body=graph)
    b.dead_ends.append(b.raw("Softmax", cache, axis=b.between(0, x.rank - 1)))
    return b.node("ReduceMax", x.resized(axis, ONE), cache, axes=[axis])


@move(2)
def recurrent(b, x):
    # An empty batch aborts onnxruntime's process.
    if x.rank != 3 or not (inputs := x.shape[2].fixed) or 0 in x.shape[1]:
        return None
    name, gates = b.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, hidden = b.pick(["forward", "reverse", "bidirectional"]), b.pick([1, 4, 6])
    count = 1 + (direction == "bidirectional")
    weights = [b.normal(count, gates * hidden, n, scale=0.5 / n**0.5) for n in (inputs, hidden)]
    attributes = {"direction": direction, "hidden_size": hidden}
    if name == "GRU":
        attributes["linear_before_reset"] = b.between(0, 1)
    y, h = b.raw(name, x, *weights, b.normal(count, 2 * gates * hidden), outputs=2, **attributes)
    state = (Extent(count), x.shape[1], Extent(hidden))
    return b.shuffled([Value(y, (x.shape[0], *state)), Value(h, state)])


@random_sizes.move(2)
def squeeze_and_restore(b, x):
    """Nodes in between meet each rank that the sizes allow."""
    if b.chance(0.5) and sum(n.fixed is None for n in x.shape) < 3:
        y = b.raw("Squeeze", x)
    else:
        axis = random_sizes.some_axis(b, x)
        if x.shape[axis].fixed not in (None, 1):
            return None
        is_one = b.raw("Equal", random_sizes.extent_of(b, x, axis), [1])
        y = b.g.branch(is_one, lambda: b.raw("Squeeze", x, [axis]), lambda: x.name)
    z = b.raw(b.pick(["Add", "Max"]), b.raw(b.pick(["Tanh", "Neg", "Identity"]), y), y)
    if not b.depth and b.chance(0.5):
        b.dead_ends.append(b.raw("Transpose", z))
    return b.node("Reshape", x.shape, z, b.raw("Shape", x), allowzero=1)


@random_sizes.move(2)
def branch_between_sizes(b, x):
    if b.depth > 1:
        return None
    axis, takes = random_sizes.some_axis(b, x), b.shuffled([True, False, b.chance(0.5)])

    def side(copies):
        (y,), _ = nested(b, [x], [x])
        return b.raw("Concat", *[x, y][-copies:], axis=axis)

    name = b.g.branch(b.fed(takes), lambda: side(2), lambda: side(1))
    return Value(name, x.resized(axis, x.shape[axis].map(lambda n, two: n + n * two, takes)))


@random_sizes.move(3)
def growing_loops(b, x):
    """State that gains a part in some turns or doubles, in an inner loop too, or in no turn."""
    if b.depth:
        return None
    axis = random_sizes.some_axis(b, x)

    def grower(depth):
        """Gives what adds the nodes, and what they make of a state's size in a run."""
        kind = b.pick(["append", "append", "prepend", "double", *["if", "loop", "twice"] * depth])
        if kind == "double":
            return lambda s: b.raw("Concat", s, b.raw("Neg", s), axis=axis), lambda n, _: 2 * n
        if kind in ("append", "prepend"):

            def add(state):
                part = b.raw("Tanh", b.raw("Add", x, b.raw("ReduceL1", state, keepdims=0)))
                part = b.raw("Sub", x, part) if b.chance(0.5) else x
                return b.raw("Concat", *[state, part][:: 1 if kind == "append" else -1], axis=axis)

            return add, lambda n, run: n + x.shape[axis][run]
        grow, size = grower(depth - 1)
        if kind == "twice":
            return lambda s: grow(grow(s)), lambda n, run: size(size(n, run), run)
        turns = [b.between(0, 1 if kind == "if" else 3) for _ in range(RUNS)]

        def repeated(n, run):
            for _ in range(turns[run]):
                n = min(size(n, run), MAX_ELEMENTS + 1)
            return n

        def nodes(state):
            if kind == "if":
                return b.g.branch(b.fed(np.array(turns, bool)), lambda: grow(state), lambda: state)
            return b.g.loop(b.fed(turns), np.array(True), [state], lambda _, c, s: [c, grow(s)])

        return nodes, repeated

    grow, size = grower(2)
    turns, extent = [b.between(0, 3) for _ in range(RUNS)], list(x.shape[axis])
    for run, count in enumerate(turns):
        for _ in range(count):
            extent[run] = size(extent[run], run)
    shape = x.resized(axis, Extent(extent))
    if Value("", shape).most_elements > MAX_ELEMENTS or max(extent) > 500:
        return None

    def body(_, going, state, before):
        return [going, grow(state), b.raw("Neg", state)]

    b.read.add(x.name)
    grown, before = b.g.loop(b.fed(turns), np.array(True), [x.name] * 2, body, outputs=2)
    b.dead_ends.append(before)
    return Value(grown, shape)


@random_sizes.move(2)
def sequence_loop(b, x):
    """Takes an axis apart, and puts together what a loop makes of the parts."""
    axis = random_sizes.some_axis(b, x)
    if b.depth or not all(map(min, x.shape)):
        return None
    parts, skipped = b.raw("SplitToSequence", x, axis=axis), b.fed([0, 1, 2])
    place = b.pick([None, np.array(0)])

    def body(index, going, items):
        part = Value(b.raw("SequenceAt", parts, index), x.resized(axis, ONE))
        (made,), _ = nested(b, [part], [part])
        items = b.raw("SequenceInsert", items, made, place)
        more = b.g.branch(
            b.raw("Equal", index, skipped),
            lambda: items,
            lambda: b.raw("SequenceInsert", items, part),
        )
        return [going, more]

    count, empty = b.raw("SequenceLength", parts), b.raw("SequenceEmpty")
    items = b.g.loop(count, np.array(True), [empty], body, dtypes=[[F32]])
    extent = x.shape[axis].map(lambda n, skip: 2 * n - (skip < n), [0, 1, 2])
    return b.node("ConcatFromSequence", x.resized(axis, extent), items, axis=axis)
