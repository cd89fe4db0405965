"""Readies the steps for patterns: none is dead, and each check of sizes comes early."""

from onnc_wasm.ir.primitives import Block, Loop, Require, SetSize, Step, walk
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.sizes import Symbol
from onnc_wasm.ir.view import Buffer


def clean_up(graph: Graph) -> None:
    _prune(graph.steps, {view.buffer for view in graph.outputs.values()})
    _check_early(graph.steps)


def _prune(block: Block, needed: set[Buffer]) -> None:
    kept = []
    for step in reversed(block):
        primitive = step.primitive
        if primitive.writes and not any(view.buffer in needed for view in primitive.writes):
            continue
        kept.append(step)
        needed.update(view.buffer for view in primitive.reads)
        if isinstance(primitive, Loop):
            # An iteration's last steps feed the first of the next.
            read = (view for inner in walk(primitive.body) for view in inner.primitive.reads)
            needed.update(view.buffer for view in read if view.buffer.mutable)
        for inner_block in primitive.blocks:
            _prune(inner_block, needed)
    block[:] = reversed(kept)


def _check_early(block: Block) -> None:
    """Memory is planned by sizes, and values are written at them, before their node comes."""
    known_after: dict[Symbol, int] = {}
    places: dict[Step, tuple[int, bool]] = {}
    for place, step in enumerate(block):
        primitive = step.primitive
        if isinstance(primitive, Require):
            needed = (known_after.get(symbol, -1) for symbol in primitive.symbols)
            places[step] = max(needed, default=-1), True
            continue
        places[step] = place, False
        for inner in (each.primitive for each in walk([step])):
            if isinstance(inner, SetSize | Loop):
                known_after[inner.symbol if isinstance(inner, SetSize) else inner.index] = place
        for inner_block in primitive.blocks:
            _check_early(inner_block)
    block.sort(key=places.__getitem__)
