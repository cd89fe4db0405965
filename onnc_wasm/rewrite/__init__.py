"""Rewrites of a graph of primitives that keep its results and make it cheaper."""

from onnc_wasm.ir.program import Graph
from onnc_wasm.rewrite.checks import check_early
from onnc_wasm.rewrite.copies import elide_copies
from onnc_wasm.rewrite.epilogues import fuse_activations, fuse_epilogues
from onnc_wasm.rewrite.maps import fuse_maps
from onnc_wasm.rewrite.padding import fuse_padding
from onnc_wasm.rewrite.pooling import average_first
from onnc_wasm.rewrite.prologues import fuse_prologues
from onnc_wasm.rewrite.prune import prune
from onnc_wasm.rewrite.sweeps import fuse_sweeps
from onnc_wasm.rewrite.uses import Uses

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
