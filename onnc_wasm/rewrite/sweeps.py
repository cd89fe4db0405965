"""Runs the steps around a reduction one slice at a time.

However an exporter spelled them, softmax and layer normalisation reduce along rows, and attention
does so between two products. All their steps then fall into the same slices, rows or heads. Taken
slice by slice, what passes between them stays in the cache and needs no place in the arena, and
threads meet once.
"""

import itertools
import operator
from dataclasses import replace

from onnc_wasm.ir import formula as formulas
from onnc_wasm.ir import sizes
from onnc_wasm.ir.formula import Apply
from onnc_wasm.ir.primitives import Block, Map, MatMul, Primitive, Reduce, Step, Sweep
from onnc_wasm.ir.sizes import Size, Symbol
from onnc_wasm.ir.view import Buffer, View, leading_order
from onnc_wasm.rewrite.uses import Uses

# A smaller slice would cost more in calls than it saves.
MIN_SLICE = 256
# A sweep is one function, and a longer one would make its search quadratic.
MAX_STEPS = 24


def fuse_sweeps(uses: Uses) -> None:
    """Run it last: no other pass looks into a sweep."""
    for block in uses.blocks:
        done = 0
        for index, step in enumerate(block):
            if index >= done and isinstance(step.primitive, Reduce):
                done = _sweep_around(uses, block, index, done)


def _sweep_around(uses: Uses, block: Block, seed: int, floor: int) -> int:
    """Returns the place after the steps that it has joined, which start from `floor` on."""
    runs = [(count, _run(block, seed, floor, count)) for count in _counts(block[seed].primitive)]
    count, run = max(runs, key=lambda each: len(each[1]), default=(1, range(0)))
    if len(run) < 3:
        return floor
    steps = [block[index] for index in run]
    written = dict.fromkeys(view for step in steps for view in step.primitive.writes)
    private = {
        view.buffer
        for view in written
        if uses.is_temporary(view.buffer)
        and set(uses.readers[view.buffer] | uses.writers[view.buffer]) <= set(steps)
    }
    sweep = _sweep(steps, count, private, tuple(v for v in written if v.buffer not in private))
    origins = tuple(dict.fromkeys(origin for step in steps for origin in step.origins))
    for step in steps[:-1]:
        uses.remove(step)
    uses.rewrite(steps[-1], sweep)
    steps[-1].origins = origins
    return run.stop


def _counts(reduction: Primitive) -> list[Size]:
    """The numbers of slices into which a reduction's outer axes fall, finest first."""
    whole = reduction.writes[0]
    extents = [whole.shape[axis] for axis in _free_axes(reduction)]
    counts = dict.fromkeys(reversed(list(itertools.accumulate(extents, operator.mul))))
    least = sizes.high(whole.size) // MIN_SLICE
    return [count for count in counts if 1 < sizes.high(count) <= least]


def _run(block: Block, seed: int, floor: int, count: Size) -> range:
    """The neighbours of `seed` that pass values to each other in `count` independent slices."""
    run = range(seed, seed + 1)
    for direction in (-1, 1):
        while len(run) < MAX_STEPS:
            index = run.start - 1 if direction < 0 else run.stop
            if not floor <= index < len(block):
                break
            if not _joins(block[index].primitive, [block[i].primitive for i in run], count):
                break
            run = range(min(run.start, index), max(run.stop, index + 1))
    return run


def _joins(newcomer: Primitive, members: list[Primitive], count: Size) -> bool:
    group = [newcomer, *members]
    axes = [_sliced_axes(primitive, count) for primitive in group]
    views = [
        (view, outer)
        for primitive, outer in zip(group, axes, strict=True)
        for view in (*primitive.reads, *primitive.writes)
    ]
    if any(outer is None or view.buffer.mutable for view, outer in views):
        return False
    passed = _buffers(group, "writes") & _buffers(group, "reads")
    shared = _buffers([newcomer], "reads", "writes") & _buffers(members, "reads", "writes")
    return bool(passed & shared) and all(
        _stays_in_its_share(view, outer or [], count)
        for view, outer in views
        if view.buffer in passed
    )


def _buffers(primitives: list[Primitive], *roles: str) -> set[Buffer]:
    return {view.buffer for each in primitives for role in roles for view in getattr(each, role)}


def _free_axes(primitive: Primitive) -> list[int]:
    """From the outermost in, the axes along which a step's results are independent."""
    match primitive:
        case Map():
            return list(primitive.output.order)
        case Reduce():
            order = leading_order([*primitive.reads, primitive.output])
            return list(itertools.takewhile(lambda axis: axis not in primitive.axes, order))
        case MatMul() if primitive.right.buffer.data is None:
            return [0, 1]
    return []


def _sliced_axes(primitive: Primitive, count: Size) -> list[int] | None:
    axes = _free_axes(primitive)
    for length in range(1, len(axes) + 1):
        if sizes.product(primitive.writes[0].shape[axis] for axis in axes[:length]) == count:
            return axes[:length]
    return None


def _stays_in_its_share(view: View, axes: list[int], count: Size) -> bool:
    """Whether slice i sees only the i-th of `count` equal parts of the buffer.

    If slices lie one such part apart, they must, or else the last would leave the buffer.
    """
    others = set(range(view.rank)) - set(axes)
    line = view.permute([*axes, *others]).squeeze(range(len(axes), view.rank)).try_reshape([count])
    return line is not None and line.strides[0] * count == view.buffer.size


def _sweep(
    steps: list[Step], count: Size, private: set[Buffer], outputs: tuple[View, ...]
) -> Sweep:
    index = Symbol("#slice", 0, sizes.high(count) - 1, given=False)
    shares = {buffer: Buffer(buffer.dtype, buffer.size // count) for buffer in private}

    def sliced(view: View, axes: list[int]) -> View:
        rest: Size = 0 if view.buffer in shares else index.size
        for axis in reversed(axes):
            extent = view.shape[axis]
            view = view.narrow(axis, rest if axis == axes[0] else rest % extent, 1)
            rest //= extent
        return replace(view, buffer=shares.get(view.buffer, view.buffer))

    def one_slice(primitive: Primitive) -> Primitive:
        axes = _sliced_axes(primitive, count) or []
        return primitive.replace_views(lambda view: sliced(view, axes))

    body = tuple(one_slice(step.primitive) for step in steps)
    return Sweep(outputs, index, count, body, _name(body))


def _name(body: tuple[Primitive, ...]) -> str:
    looped = (each.formula for each in body if isinstance(each, Map | Reduce))
    parts = (part for formula in looped for part in formulas.walk(formula))
    operations = {part.operation for part in parts if isinstance(part, Apply)}
    if "exp" in operations:
        return "attention" if any(isinstance(each, MatMul) for each in body) else "softmax"
    return "normalization" if "sqrt" in operations else "rows"
