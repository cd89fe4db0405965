"""Rewrites a graph of primitives into one that gives the same results for less."""

from onnc_wasm.ir.primitives import Block, Loop, Renew, Require, SetSize, Step, walk
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.sizes import Symbol
from onnc_wasm.ir.view import Buffer
from onnc_wasm.rewrite import attention, epilogues, groups, last, linear, maps, prologues
from onnc_wasm.rewrite.engine import Dataflow, Pass

__all__ = ["PASSES", "clean_up", "fused_kernels", "optimize"]

fused_kernels = Pass()  # For a module of kernels/ that brings its own pattern.

PASSES = (
    attention.products,  # While each step is one operation.
    epilogues.operations,  # Before single operations vanish into longer formulas.
    linear.orders,  # Once weights hold their factors.
    maps.chains,
    epilogues.activations,  # Once formulas are whole.
    prologues.staging,
    maps.copies,
    prologues.padding,  # Once a Pad is one copy among fills.
    fused_kernels,  # Once layouts are final.
    groups.slices,  # Last, since no pattern looks into a fusion group.
)


def optimize(graph: Graph) -> None:
    flow = Dataflow(graph)
    for length in graph.cut_lengths:
        last.keep_last_rows(flow, length)
    for patterns in PASSES:
        patterns.apply(flow)
    flow.write_back()


def clean_up(graph: Graph) -> None:
    """Drops the steps whose results nothing reads, and checks sizes as soon as they are known."""
    _prune(graph.steps, {view.buffer for view in graph.outputs.values()} | graph.state_buffers)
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
    places: dict[Step, tuple[int, int]] = {}
    for place, step in enumerate(block):
        primitive = step.primitive
        if isinstance(primitive, Require | Renew):
            needed = (known_after.get(symbol, -1) for symbol in primitive.symbols)
            places[step] = max(needed, default=-1), 1 + isinstance(primitive, Renew)
            continue
        places[step] = place, 0
        for inner in (each.primitive for each in walk([step])):
            if isinstance(inner, SetSize | Loop):
                known_after[inner.symbol if isinstance(inner, SetSize) else inner.index] = place
        for inner_block in primitive.blocks:
            _check_early(inner_block)
    block.sort(key=places.__getitem__)
