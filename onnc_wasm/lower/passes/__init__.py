"""Rewrites of a graph of primitives that keep its results and make it cheaper."""

from onnc_wasm.ir.program import Graph
from onnc_wasm.lower.passes.checks import check_early
from onnc_wasm.lower.passes.copies import elide_copies
from onnc_wasm.lower.passes.epilogues import fuse_activations, fuse_epilogues
from onnc_wasm.lower.passes.maps import fuse_maps
from onnc_wasm.lower.passes.padding import fuse_padding
from onnc_wasm.lower.passes.pooling import average_first
from onnc_wasm.lower.passes.prologues import fuse_prologues
from onnc_wasm.lower.passes.prune import prune
from onnc_wasm.lower.passes.sweeps import fuse_sweeps
from onnc_wasm.lower.passes.uses import Uses

__all__ = ["optimize", "prune"]


def optimize(graph: Graph) -> None:
    check_early(graph.steps)
    uses = Uses(graph)
    for rewrite in (
        fuse_epilogues,
        average_first,
        fuse_maps,
        fuse_activations,
        fuse_prologues,
        elide_copies,
        fuse_padding,
        fuse_sweeps,
    ):
        rewrite(uses)
        uses.tidy()
