"""Rewrites a graph of primitives into one that gives the same results for less."""

from onnc_wasm.ir.program import Graph
from onnc_wasm.rewrite import epilogues, groups, maps, prologues
from onnc_wasm.rewrite.cleanup import clean_up
from onnc_wasm.rewrite.engine import Dataflow, Pass

__all__ = ["PASSES", "clean_up", "fused_kernels", "optimize"]

fused_kernels = Pass()  # For a module of kernels/ that brings its own pattern.

PASSES = (
    epilogues.operations,  # Before single operations vanish into longer formulas.
    prologues.pooling,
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
    for patterns in PASSES:
        patterns.apply(flow)
    flow.write_back()
