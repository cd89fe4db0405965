"""Drops the steps whose results nothing reads."""

from onnc_wasm.ir.primitives import Block, Loop, walk
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.view import Buffer


def prune(graph: Graph) -> None:
    _prune(graph.steps, {view.buffer for view in graph.outputs.values()})


def _prune(block: Block, needed: set[Buffer]) -> None:
    kept = []
    for step in reversed(block):
        primitive = step.primitive
        if primitive.writes and not any(view.buffer in needed for view in primitive.writes):
            continue
        kept.append(step)
        needed.update(view.buffer for view in primitive.reads)
        if isinstance(primitive, Loop):
            # One turn's last steps feed the next turn's first.
            read = (view for inner in walk(primitive.body) for view in inner.primitive.reads)
            needed.update(view.buffer for view in read if view.buffer.mutable)
        for inner_block in primitive.blocks:
            _prune(inner_block, needed)
    block[:] = reversed(kept)
