"""The moves for graphs with open sizes: sizes from data, and arithmetic on sizes."""

import math
import operator

import numpy as np

from tests.support.random_nodes import F32
from tests.support.random_values import RUNS, Extent, Value

OPEN_MOVES = {}


def move(weight):
    def register(function):
        OPEN_MOVES[function] = weight
        return function

    return register


def some_axis(b, x):
    return b.between(0, x.rank - 1)


def counts(b, most):
    """Small, and now and then 0 where the graph may have empty tensors."""
    return Extent([b.between(b.pick([b.smallest, 1]), most) for _ in range(RUNS)])


def extent_of(b, x, axis):
    return b.raw("Shape", x, start=axis, end=axis + 1)


def shape_with(b, x, axis, size):
    lead, trail = b.raw("Shape", x, end=axis), b.raw("Shape", x, start=axis + 1)
    return b.raw("Concat", lead, size, trail, axis=0)


def placed(x, axis, values, filler):
    """For each run, a list with a value at `axis`."""
    return [[value if i == axis else filler for i in range(x.rank)] for value in values]


@move(4)
def broadcast_at_run_time(b, x):
    """With an input whose axis, under its own name or a borrowed one, is 1 in some runs."""
    axis = some_axis(b, x)
    pairs = [(n, b.pick([1, n, b.between(2, 3) if n == 1 else 1])) for n in x.shape[axis]]
    other = b.input([Extent(n for _, n in pairs), *[Extent(1)] * (x.rank - axis - 1)], named=True)
    shape = x.resized(axis, Extent(b if a == 1 else a for a, b in pairs))
    return b.node(b.pick(["Add", "Mul", "Max"]), shape, *b.shuffled([x, other]))


@move(2)
def join_another_size(b, x):
    axis, extent = some_axis(b, x), counts(b, 4)
    other = b.input(x.resized(axis, extent), named=True)
    shape = x.resized(axis, x.shape[axis].map(operator.add, extent))
    return b.node("Concat", shape, *b.shuffled([x, other]), axis=axis)


@move(3)
def frames_from_durations(b, x):
    axis, parts = some_axis(b, x), [counts(b, 3), counts(b, 3)]
    if min(x.shape[axis]) == 0:
        return None
    total = b.raw("ReduceSum", b.fed(np.transpose(parts)), keepdims=0)
    places = b.raw("Mod", b.raw("Range", np.array(0), total, np.array(1)), extent_of(b, x, axis))
    return b.node(
        "Gather", x.resized(axis, parts[0].map(operator.add, parts[1])), x, places, axis=axis
    )


@move(3)
def select_by_flags(b, x):
    axis = some_axis(b, x)
    flags = [b.normal(n) > 0 for n in x.shape[axis]]
    for each in flags if b.smallest else ():
        each[:1] = True
    given = b.fed(flags, [b.any_name()])
    shape = x.resized(axis, Extent(int(each.sum()) for each in flags))
    if b.chance(0.5):
        return b.node("Compress", shape, x, given, axis=axis)
    return b.node("Gather", shape, x, b.raw("Squeeze", b.raw("NonZero", given), [0]), axis=axis)


@move(3)
def slice_by_data(b, x):
    axis = some_axis(b, x)
    steps = [b.pick([1, 1, 2, -1, -2]) for _ in range(RUNS)] if b.chance(0.4) else [1] * RUNS
    cuts = [
        slice(b.between(-n, n), b.between(-n, n + 1), step)
        for n, step in zip(x.shape[axis], steps, strict=True)
    ]
    extent = x.shape[axis].map(lambda n, cut: len(range(n)[cut]), cuts)
    if min(extent) < b.smallest:
        return None
    starts, ends, steps = (
        b.fed([[getattr(cut, part)] for cut in cuts]) for part in ("start", "stop", "step")
    )
    return b.node("Slice", x.resized(axis, extent), x, starts, ends, [axis], steps)


@move(2)
def reshape_by_data(b, x):
    if x.rank < 2:
        return None
    shape = (*x.shape[:-2], x.shape[-2].map(operator.mul, x.shape[-1]))
    runs = [[extent[run] for extent in shape] for run in range(RUNS)]
    for wanted in (wanted for wanted in runs if 0 not in wanted):
        wanted[0] = 0 if x.rank > 2 and b.chance(0.3) else wanted[0]
        wanted[-1] = -1 if b.chance(0.4) else wanted[-1]
    # A 0 that stands for an empty axis would copy another size.
    return None if 0 in shape[-1] else b.node("Reshape", shape, x, b.fed(runs))


@move(2)
def repeat_by_data(b, x):
    axis, times = some_axis(b, x), counts(b, 3)
    shape = x.resized(axis, x.shape[axis].map(operator.mul, times))
    name = "Expand" if x.shape[axis].fixed == 1 else "Tile"
    return b.node(name, shape, x, b.fed(placed(x, axis, times, 1)))


@move(2)
def pad_by_data(b, x):
    axis, lead = some_axis(b, x), counts(b, 2)
    trail = x.shape[axis].map(lambda n: b.between(-1 if n > 1 else 0, 2))
    amounts = np.concatenate([placed(x, axis, lead, 0), placed(x, axis, trail, 0)], 1)
    extent = x.shape[axis].map(lambda *parts: sum(parts), lead, trail)
    return b.node("Pad", x.resized(axis, extent), x, b.fed(amounts), F32(b.normal()))


@move(3)
def pad_to_windows(b, x):
    axis, side = some_axis(b, x), np.array([b.between(2, 5)])
    if x.rank > 4:
        return None
    size = extent_of(b, x, axis)
    if b.chance(0.5):
        missing = b.raw("Mod", b.raw("Sub", side, b.raw("Mod", size, side)), side)
    else:
        windows = b.raw("Ceil", b.raw("Div", b.raw("Cast", size, to=1), F32(side)))
        missing = b.raw("Sub", b.raw("Mul", b.raw("Cast", windows, to=7), side), size)
    zeros = np.zeros(2 * x.rank, np.int64)
    amounts = b.raw("Concat", zeros[: x.rank + axis], missing, zeros[x.rank + axis + 1 :], axis=0)
    padded = b.raw("Pad", x, amounts)
    count = b.raw("Div", extent_of(b, padded, axis), side)
    wanted = shape_with(b, x, axis, b.raw("Concat", count, side, axis=0))
    windows = x.shape[axis].map(lambda n: -(-n // int(side[0])))
    shape = (*x.shape[:axis], windows, Extent(int(side[0])), *x.shape[axis + 1 :])
    return b.node("Reshape", shape, padded, wanted, allowzero=1)


@move(3)
def resize_by_sizes(b, x):
    if x.rank != 4 or min(map(min, x.shape)) == 0:
        return None
    axis, mode = b.between(2, 3), b.pick(["nearest", "linear"])
    if b.chance(0.5):
        scales = [F32(b.pick([0.75, 1.25, 1.5, 2.0])) for _ in range(RUNS)]
        extent = x.shape[axis].map(lambda n, scale: math.floor(n * scale), scales)
        inputs = [b.fed(np.array(placed(x, axis, scales, 1), F32))]
        # onnxruntime copies an input whose size stays, whatever the scale.
        if any(map(operator.eq, extent, x.shape[axis])):
            return None
    else:
        factor, mode = F32(b.pick([0.7, 1.3, 2.5])), "linear"
        extent = x.shape[axis].map(lambda n: math.ceil(F32(n) * factor))
        scaled = b.raw("Ceil", b.raw("Mul", b.raw("Cast", extent_of(b, x, axis), to=1), factor))
        inputs = [None, shape_with(b, x, axis, b.raw("Cast", scaled, to=7))]
    if min(extent) == 0:
        return None
    return b.node("Resize", x.resized(axis, extent), x, None, *inputs, mode=mode)


@move(1)
def largest_few(b, x):
    axis = some_axis(b, x)
    k = x.shape[axis].map(lambda n: b.between(min(n, b.smallest), n))
    values, _ = b.raw("TopK", x, b.fed([[n] for n in k]), axis=axis, outputs=2)
    return Value(values, x.resized(axis, k))
