"""Patterns of elementwise steps: chains become one loop, and copies vanish."""

import itertools
from dataclasses import replace

from onnc_wasm.ir import formula as formulas
from onnc_wasm.ir import sizes
from onnc_wasm.ir.formula import Formula
from onnc_wasm.ir.primitives import Map, Primitive, Reduce, Step
from onnc_wasm.ir.rebase import rebase
from onnc_wasm.ir.view import View
from onnc_wasm.rewrite.engine import Dataflow, Pass, Rewrite

# Longer formulas run out of registers, and would make fusion quadratic.
MAX_PARTS = 96
# Of the copies between two buffers. To try them all would be quadratic.
MAX_SIBLINGS = 8

# The branches of a diamond must join before they meet their common source.
chains = Pass(consumers_first=True)
# Each link of a chain of Concats then moves once, straight to its final place.
copies = Pass(consumers_first=True)


@chains.fusion(Map, Map | Reduce)
def inline_formula(producer: Map, consumer: Map | Reduce) -> Map | Reduce | None:
    """One loop keeps in registers what two would pass through memory."""
    buffer = producer.output.buffer
    views = [view for view in consumer.reads if view.buffer is buffer]
    parts = {view: seen_through(producer, view) for view in views}
    if None in parts.values() or not sizes.at_most(sizes.total(v.size for v in parts), buffer.size):
        return None  # In the second case, some values would be computed more than once.
    fused = formulas.substitute(consumer.formula, lambda view: parts.get(view) or view)
    is_short = sum(1 for _ in formulas.walk(fused)) <= MAX_PARTS
    return replace(consumer, formula=fused) if is_short else None


@copies.around(Map)
def write_in_place(flow: Dataflow, step: Step, copy: Map) -> Rewrite | None:
    """Values written at their destination need no copy. That makes Concat and outputs free."""
    source, target = copy.formula, copy.output
    if not isinstance(source, View) or not source.covers_buffer or target.buffer.mutable:
        return None
    writers = flow.writers[source.buffer]
    if not flow.is_temporary(source.buffer) or not flow.in_one_block(step, *writers):
        return None
    # The target's strides must be settled by the time that the source is written.
    if not all(symbol.given for symbol in target.symbols - source.symbols):
        return None
    moved: dict[Step, Primitive] = {}
    for user in writers | flow.readers[source.buffer]:
        if user is not step:
            if (primitive := _redirect(user.primitive, source, target)) is None:
                return None
            moved[user] = primitive
    return Rewrite([step], [], moved)


@copies.around(Map)
def join_copies(flow: Dataflow, step: Step, copy: Map) -> Rewrite | None:
    """What a Split parts and a Concat puts side by side again, as in YOLOv8, moves as one."""
    if not isinstance(copy.formula, View) or copy.output.buffer.mutable:
        return None
    writers = flow.writers[copy.output.buffer]
    siblings = (each for each in flow.readers[copy.formula.buffer] if each in writers)
    for sibling in itertools.islice(siblings, MAX_SIBLINGS):
        other = sibling.primitive
        if isinstance(other, Map) and (joined := _joined(other, copy) or _joined(copy, other)):
            return Rewrite([sibling, step], [joined])
    return None


def _joined(first: Map, second: Map) -> Map | None:
    """One copy, if the second goes on along some axis where the first ends."""
    if not (isinstance(first.formula, View) and isinstance(second.formula, View)):
        return None
    if first is second or first.output.rank != second.output.rank:
        return None
    for axis, (count, more) in enumerate(zip(first.output.shape, second.output.shape, strict=True)):
        shape = (*first.output.shape[:axis], count + more, *first.output.shape[axis + 1 :])
        output, source = (replace(view, shape=shape) for view in (first.output, first.formula))
        rest = (view.narrow(axis, count, more) for view in (output, source))
        if [second.output, second.formula] == list(rest):
            return Map(output, source)
    return None


def aligned(result: View, after: Map) -> Map | None:
    """`after`, which reads all of a result once, with its views indexed like that."""
    seen, *others = {view for view in after.reads if view.buffer is result.buffer}
    if others or not seen.covers_buffer:
        return None
    moved = {view: rebase(result, seen, view) for view in (after.output, *after.reads)}
    return None if None in moved.values() else after.replace_views(moved.__getitem__)


def seen_through(producer: Map, view: View) -> Formula | None:
    """The formula for what `view` sees of the producer's output."""
    moved = {}
    for leaf in formulas.views(producer.formula):
        if (rebased := rebase(view, producer.output, leaf)) is None:
            return None
        moved[leaf] = rebased
    return formulas.substitute(producer.formula, moved.__getitem__)


def _redirect(primitive: Primitive, source: View, target: View) -> Primitive | None:
    moved = {}
    for view in (*primitive.reads, *primitive.writes):
        if view.buffer is source.buffer:
            rebased = rebase(view, source, target)
            if rebased is None or not _is_as_contiguous(view, rebased):
                return None
            moved[view] = rebased
    redirected = primitive.replace_views(lambda view: moved.get(view, view))
    return redirected if redirected.has_valid_layout() else None


def _is_as_contiguous(before: View, after: View) -> bool:
    """Losing the unit stride would cost a step its vectors, which is dearer than the copy."""
    return all(new == 1 for old, new in zip(before.strides, after.strides, strict=True) if old == 1)
