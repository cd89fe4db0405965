"""Maps, reductions, gathers and scatters as loop nests."""

from collections.abc import Sequence
from dataclasses import replace

from onnc_wasm.artifact.variants import Target
from onnc_wasm.ir import formula as formulas
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import Access, Argument, KernelCall, Nest
from onnc_wasm.ir.dtypes import FLOAT32
from onnc_wasm.ir.formula import Apply, Formula, Literal, Operand
from onnc_wasm.ir.primitives import (
    Combine,
    Gather,
    Interpolate,
    Map,
    Reduce,
    Scatter,
    identity,
    views_in,
)
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import View, leading_order, merge_axes
from onnc_wasm.kernels import policy, requantize
from onnc_wasm.kernels.arguments import lies_like
from onnc_wasm.kernels.selection import Selection, calls_for
from onnc_wasm.kernels.tables import from_panels

# An innermost loop this short is unrolled. Other sizes are arguments, so that calls share code.
SHORT_LOOP = 4
# A transposing loop touches a cache line for each element of its tile.
TILE_LENGTHS = range(64, 7, -1)
# Worth vectors even when their operands must be loaded lane by lane.
COSTLY = frozenset({"div", "exp", "expm1", "log", "tanh", "erf", "sigmoid", "sqrt", "sin", "cos"})


@calls_for.register
def map_calls(step: Map, selection: Selection) -> list[KernelCall]:
    if parted := requantize.parted_at_table(step, selection.target):
        return [call for part in parted for call in map_calls(part, selection)]
    loops, routine = map_call(step, selection.target), requantize.call(step, selection.target)
    if routine is None and (tabled := requantize.lookup(step, selection.target)):
        filling, routine = tabled
        selection.at_load(map_call(filling, selection.target))
    return [replace(routine, overwrites=loops.overwrites) if routine else loops]


def map_call(step: Map, target: Target) -> KernelCall:
    output, operands = step.output, formulas.views(step.formula)
    order = _loop_order(step, target.lanes)
    call = _call(output, operands, formulas.abstract(step.formula), order, _label(step))
    # An input may lie under the output if each of its elements is read just as it is replaced.
    aligned = {view.buffer for view in operands if lies_like(view, output)}
    aligned -= {view.buffer for view in operands if not lies_like(view, output)}
    overwrites = dict.fromkeys(view.buffer for view in operands if view.buffer in aligned)
    return replace(call, overwrites=tuple(overwrites))


@calls_for.register
def reduce_calls(step: Reduce, selection: Selection) -> list[KernelCall]:
    start = Literal.of(identity(step.combine, step.output.dtype), step.output.dtype)
    operands = formulas.views(step.formula)
    order = leading_order([*operands, step.output])
    formula = formulas.abstract(step.formula)
    return [
        map_call(Map(step.output.squeeze(step.axes), start), selection.target),
        _call(step.output, operands, formula, order, f"reduce {step.combine}", step.combine),
    ]


@calls_for.register
def gather_calls(step: Gather, selection: Selection) -> list[KernelCall]:
    return [
        _gather_call(each) if isinstance(each, Gather) else map_call(each, selection.target)
        for each in from_panels(step, selection) or [step]
    ]


def _gather_call(step: Gather) -> KernelCall:
    source, lookups = _split_indexed(step.source, len(step.indices))
    formula = Operand(source.dtype, 0)
    operands = [source, *step.indices]
    return _call(step.output, operands, formula, step.output.order, "gather", lookups=lookups)


@calls_for.register
def interpolate_calls(step: Interpolate, _: Selection) -> list[KernelCall]:
    (source, lookup), taps = _split_indexed(step.source, 1), len(step.indices)
    operands = [*[source] * taps, *step.weights, *views_in(step.addend)]
    values = [Operand(FLOAT32, index) for index in range(len(operands))]
    terms: list[Formula] = [
        Apply(FLOAT32, "mul", (values[tap], values[taps + tap])) for tap in range(taps)
    ]
    formula = terms[0]
    for term in [*terms[1:], *values[2 * taps :]]:
        formula = Apply(FLOAT32, "add", (formula, term))
    output, operands = step.output, [*operands, *step.indices]
    call = _call(output, operands, formula, output.order, "interpolate", lookups=lookup * taps)
    assert isinstance(call.kernel, Nest)
    return [replace(call, kernel=replace(call.kernel, interpolates=True))]


@calls_for.register
def scatter_calls(step: Scatter, _: Selection) -> list[KernelCall]:
    output, lookups = _split_indexed(step.output, len(step.indices))
    operands, formula = [step.updates, *step.indices], Operand(output.dtype, 0)
    order, combine = range(output.rank), step.combine
    return [_call(output, operands, formula, order, "scatter", combine, lookups, scatters=True)]


def _loop_order(step: Map, lanes: int) -> Sequence[int]:
    """The output's, unless that would give a costly formula too short a loop for vectors."""
    order = [axis for axis in step.output.order if step.output.shape[axis] != 1]
    costly = not COSTLY.isdisjoint(_operations(step.formula))
    views = merge_axes([view.permute(step.output.order) for view in (step.output, *step.reads)])
    if costly and views[0].rank > 1 and sizes.high(views[0].shape[-1]) <= lanes:
        return [order[-1], *(axis for axis in step.output.order if axis != order[-1])]
    return step.output.order


def _tiled(views: list[View]) -> list[View]:
    """Cuts a long innermost loop that runs across an operand, to use whole cache lines of it."""
    *outer, length = views[0].shape
    across = (view for view in views[1:] if view.strides[-1] not in (0, 1))
    along = next((view.strides.index(1) for view in across if 1 in view.strides), None)
    if along is None or not isinstance(length, int) or length <= 2 * TILE_LENGTHS[0]:
        return views
    if (tile := next((each for each in TILE_LENGTHS if length % each == 0), None)) is None:
        return views
    cut = (view.try_reshape((*outer, length // tile, tile)) for view in views)
    tiled = [view.move_axis(-2, along) for view in cut if view is not None]
    return tiled if len(tiled) == len(views) else views


def _operations(formula: Formula) -> list[str]:
    return [part.operation for part in formulas.walk(formula) if isinstance(part, Apply)]


def _split_indexed(view: View, count: int) -> tuple[View, list[tuple[Size, Size]]]:
    """The view without its indexed axes, and the extent and stride of each of those."""
    axes = range(view.rank - count, view.rank)
    return view.squeeze(axes), [(view.shape[axis], view.strides[axis]) for axis in axes]


def _call(
    output: View,
    operands: Sequence[View],
    formula: Formula,
    order: Sequence[int],
    label: str,
    combine: Combine | None = None,
    lookups: Sequence[tuple[Size, Size]] = (),
    scatters: bool = False,
) -> KernelCall:
    views = merge_axes([view.permute(order) for view in (output, *operands)])
    if views[0].rank == 0:
        views = [view.unsqueeze([0]) for view in views]
    if combine is None and not lookups:
        views = _tiled(views)
    shape = views[0].shape
    inner = len(shape) - 1
    names = ["y", *(f"x{index}" for index in range(len(operands)))]
    arguments: dict[str, Argument] = dict(zip(names[1:], views[1:], strict=True))

    def fixed_or_passed(name: str, size: Size, fixed: range) -> int | None:
        if isinstance(size, int) and size in fixed:
            return size
        arguments[name] = size
        return None

    extents = tuple(
        fixed_or_passed(f"n{loop}", extent, range(SHORT_LOOP + 1 if loop == inner else 0))
        for loop, extent in enumerate(shape)
    )
    target, *sources = (
        Access(
            view.dtype,
            tuple(
                fixed_or_passed(f"{name}_stride{loop}", stride, range(2))
                for loop, stride in enumerate(view.strides)
            ),
        )
        for name, view in zip(names, views, strict=True)
    )
    for index, (extent, stride) in enumerate(lookups):
        arguments |= {f"extent{index}": extent, f"stride{index}": stride}

    operations = _operations(formula)
    contiguous = all(access.strides[-1] is not None for access in (target, *sources))
    indices_stay = all(access.strides[-1] == 0 for access in sources[len(sources) - len(lookups) :])
    vectorize = (
        (contiguous or not COSTLY.isdisjoint(operations))
        and indices_stay
        and extents[-1] is None
        and (not scatters or target.strides[-1] == 1)
    )
    # Two threads must never combine into the same element.
    divisible = not scatters and (combine is None or target.strides[0] != 0)
    nest = Nest(
        extents,
        target,
        tuple(sources),
        formula,
        combine,
        len(lookups),
        scatters,
        vectorize,
        divisible,
    )
    size = sizes.product(shape)
    return KernelCall(
        nest,
        {"y": views[0]},
        arguments,
        label,
        flops=size * (len(operations) + (combine is not None)),
        parallel=divisible and policy.is_parallel_loop(size),
    )


def _label(step: Map) -> str:
    if isinstance(step.formula, Apply):
        return "map " + " ".join(dict.fromkeys(_operations(step.formula)))
    return "copy" if isinstance(step.formula, View) else "fill"
