"""The pattern that makes a fusion group of the steps around a reduction.

However an exporter spelled them, softmax and layer normalisation reduce along rows, and attention
does so between two products. All their steps then fall into the same slices, rows or heads. Taken
slice by slice, what passes between them stays in the cache and needs no place in the arena, and
threads meet once.
"""

import functools
import itertools
import operator
from dataclasses import replace

from onnc_wasm.ir import formula as formulas
from onnc_wasm.ir import sizes
from onnc_wasm.ir.formula import Apply
from onnc_wasm.ir.primitives import FusionGroup, Map, MatMul, Primitive, Reduce, Step
from onnc_wasm.ir.sizes import Size, Symbol
from onnc_wasm.ir.view import Buffer, View, leading_order
from onnc_wasm.rewrite.engine import Dataflow, Pass, Rewrite

# A smaller slice would cost more in calls than it saves.
MIN_SLICE = 256
# A group is one function, and a longer one would make its search quadratic.
MAX_STEPS = 24
# Of the number of slices. The offset of one is multiplied out, into about the square of that many.
MAX_TERMS = 8

slices = Pass()


@slices.around(Reduce)
def group_by_slices(flow: Dataflow, seed: Step, reduction: Reduce) -> Rewrite | None:
    """Takes the finest slices that keep about as much out of memory as any others do."""
    groups = [(count, _members(flow, seed, count)) for count in _counts(reduction)]
    savings = [sum(buffer.capacity for buffer in _private(flow, steps)) for _, steps in groups]
    for (count, steps), saved in zip(groups, savings, strict=True):
        if len(steps) >= 3 and saved >= 0.75 * max(savings):
            return Rewrite(steps, [_group(steps, count, _private(flow, steps))])
    return None


def _private(flow: Dataflow, steps: list[Step]) -> set[Buffer]:
    written = (view.buffer for step in steps for view in step.primitive.writes)
    return {
        buffer
        for buffer in filter(flow.is_temporary, written)
        if set(flow.readers[buffer] | flow.writers[buffer]) <= set(steps)
    }


def _counts(reduction: Primitive) -> list[Size]:
    """The numbers of slices into which a reduction's outer axes fall, finest first."""
    whole = reduction.writes[0]
    extents = [whole.shape[axis] for axis in _free_axes(reduction)]
    counts = dict.fromkeys(reversed(list(itertools.accumulate(extents, operator.mul))))
    limit = sizes.typical(whole.size) // MIN_SLICE
    simple = (count for count in counts if isinstance(count, int) or len(count.terms) <= MAX_TERMS)
    return [count for count in simple if sizes.high(count) > 1 and sizes.typical(count) <= limit]


def _members(flow: Dataflow, seed: Step, count: Size) -> list[Step]:
    """The producers and consumers, near and far, that share `count` independent slices."""
    members, axes = {seed: None}, functools.cache(lambda step: _sliced_axes(step.primitive, count))

    def joins(newcomer: Step) -> bool:
        group = members | {newcomer: None}
        views = [(view, axes(step)) for step in group for view in _views(step.primitive)]
        if any(outer is None or view.buffer.mutable for view, outer in views):
            return False
        return flow.delayed_by(group) is not None and all(
            _stays_in_its_part(view, outer or [], count)
            for view, outer in views
            if any(step in group for step in flow.writers[view.buffer])
            and any(step in group for step in flow.readers[view.buffer])
        )

    while len(members) < MAX_STEPS:
        producers = [flow.writers[v.buffer] for step in members for v in step.primitive.reads]
        consumers = [flow.readers[v.buffer] for step in members for v in step.primitive.writes]
        neighbours = dict.fromkeys(itertools.chain(*producers, *consumers))
        candidates = (step for step in neighbours if step not in members and axes(step))
        if (newcomer := next(filter(joins, candidates), None)) is None:
            break
        members[newcomer] = None
    return flow.in_order(members)


def _views(primitive: Primitive) -> list[View]:
    return [*primitive.reads, *primitive.writes]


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


def _stays_in_its_part(view: View, axes: list[int], count: Size) -> bool:
    """Whether slice i sees only the i-th of `count` equal parts of the buffer.

    If slices lie one such part apart, they must, or else the last would leave the buffer.
    """
    stride = _slice_stride(view, axes, count)
    return stride is not None and stride * count == view.buffer.size


def _slice_stride(view: View, axes: list[int], count: Size) -> Size | None:
    """The distance from each slice to the next, if that is always the same."""
    others = set(range(view.rank)) - set(axes)
    line = view.permute([*axes, *others]).squeeze(range(len(axes), view.rank)).try_reshape([count])
    return None if line is None else line.strides[0]


def _group(steps: list[Step], count: Size, private: set[Buffer]) -> FusionGroup:
    index = Symbol("#slice", 0, sizes.high(count) - 1, given=False)
    parts = {buffer: Buffer(buffer.dtype, buffer.size // count) for buffer in private}

    def sliced(view: View, axes: list[int]) -> View:
        rest: Size = 0 if view.buffer in parts else index.size
        if (stride := _slice_stride(view, axes, count)) is not None:
            view, rest = replace(view, offset=view.offset + rest * stride), 0
        for axis in reversed(axes):
            extent = view.shape[axis]
            view = view.narrow(axis, rest if axis == axes[0] else rest % extent, 1)
            rest //= extent
        return replace(view, buffer=parts.get(view.buffer, view.buffer))

    def one_slice(primitive: Primitive) -> Primitive:
        axes = _sliced_axes(primitive, count) or []
        return primitive.replace_views(lambda view: sliced(view, axes))

    body = tuple(one_slice(step.primitive) for step in steps)
    written = dict.fromkeys(view for step in steps for view in step.primitive.writes)
    outputs = tuple(view for view in written if view.buffer not in private)
    return FusionGroup(outputs, index, count, body, _name(body))


def _name(body: tuple[Primitive, ...]) -> str:
    looped = (each.formula for each in body if isinstance(each, Map | Reduce))
    parts = (part for formula in looped for part in formulas.walk(formula))
    operations = {part.operation for part in parts if isinstance(part, Apply)}
    if "exp" in operations:
        return "attention" if any(isinstance(each, MatMul) for each in body) else "softmax"
    return "normalization" if "sqrt" in operations else "rows"
