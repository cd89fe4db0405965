"""Removes copies by having values written at their destination in the first place.

This is what makes Concat free, and lets the last step write straight into an output.
"""

from onnc_wasm.ir.primitives import Map, Primitive, Step
from onnc_wasm.ir.rebase import rebase
from onnc_wasm.ir.view import View
from onnc_wasm.rewrite.uses import Uses


def elide_copies(uses: Uses) -> None:
    # Going backwards moves each link of a chain of Concats once, straight to its final place.
    for step in reversed(uses.steps):
        copy = step.primitive
        if isinstance(copy, Map) and isinstance(copy.formula, View):
            _elide(uses, step, copy.formula, copy.output)


def _elide(uses: Uses, copy: Step, source: View, target: View) -> None:
    buffer = source.buffer
    if not uses.is_temporary(buffer) or not source.covers_buffer or target.buffer.mutable:
        return
    if not all(uses.in_same_block(writer, copy) for writer in uses.writers[buffer]):
        return
    # The target's strides must be settled by the time that the source is written.
    if not all(symbol.given for symbol in target.symbols - source.symbols):
        return
    moved: dict[Step, Primitive] = {}
    for step in uses.writers[buffer] | uses.readers[buffer]:
        if step is not copy:
            if (primitive := _redirect(step.primitive, source, target)) is None:
                return
            moved[step] = primitive
    uses.remove(copy)
    for step, primitive in moved.items():
        uses.rewrite(step, primitive)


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
