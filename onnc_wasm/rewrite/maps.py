"""Fuses chains of elementwise steps, and the reductions that end them, into single loops."""

from dataclasses import replace

from onnc_wasm.ir import formula as formulas
from onnc_wasm.ir import sizes
from onnc_wasm.ir.formula import Formula
from onnc_wasm.ir.primitives import Map, Reduce, Step
from onnc_wasm.ir.rebase import rebase
from onnc_wasm.ir.view import View
from onnc_wasm.rewrite.uses import Uses

# Longer formulas run out of registers, and would make fusion quadratic.
MAX_PARTS = 96


def fuse_maps(uses: Uses) -> None:
    # Going backwards joins the branches of a diamond before it meets their common source.
    for step in reversed(uses.steps):
        while step in uses and _absorb_a_producer(uses, step):
            pass


def seen_through(producer: Map, view: View) -> Formula | None:
    """The formula for what `view` sees of the producer's output."""
    moved = {}
    for leaf in formulas.views(producer.formula):
        if (rebased := rebase(view, producer.output, leaf)) is None:
            return None
        moved[leaf] = rebased
    return formulas.substitute(producer.formula, moved.__getitem__)


def _absorb_a_producer(uses: Uses, step: Step) -> bool:
    consumer = step.primitive
    if not isinstance(consumer, Map | Reduce):
        return False
    for view in formulas.views(consumer.formula):
        producer = uses.sole_producer(view.buffer, step)
        if producer and isinstance(producer.primitive, Map):
            fused = _inline(producer.primitive, consumer.formula)
            if fused is not None:
                uses.merge(producer, step, replace(consumer, formula=fused))
                return True
    return False


def _inline(producer: Map, formula: Formula) -> Formula | None:
    buffer = producer.output.buffer
    views = [view for view in formulas.views(formula) if view.buffer is buffer]
    if not sizes.at_most(sizes.total(view.size for view in views), buffer.size):
        return None  # Some values would be computed more than once.
    parts = {view: part for view in views if (part := seen_through(producer, view)) is not None}
    if len(parts) != len(views):
        return None
    fused = formulas.substitute(formula, lambda view: parts.get(view, view))
    return fused if sum(1 for _ in formulas.walk(fused)) <= MAX_PARTS else None
