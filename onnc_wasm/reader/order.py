"""Puts nodes in an order in which they can run, and drops those that no output needs."""

import graphlib
from collections.abc import Container, Sequence

from onnc_wasm.errors import Error
from onnc_wasm.reader.model import OnnxNode


def schedule(
    nodes: Sequence[OnnxNode], defined: Container[str], outputs: Sequence[str]
) -> list[OnnxNode]:
    """Keeps the author's order where it is valid, since that tends to free buffers early."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producers or name in defined:
                raise Error(f"{node} writes {name!r}, which already has a value")
            producers[name] = index

    sources: dict[int, list[int]] = {}
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        index = pending.pop()
        if index not in sources:
            sources[index] = [producers[n] for n in nodes[index].needs if n in producers]
            pending += sources[index]

    order = sorted(sources)
    if any(source >= index for index in order for source in sources[index]):
        try:
            order = list(graphlib.TopologicalSorter(sources).static_order())
        except graphlib.CycleError as error:
            raise Error(f"the graph has a cycle through {nodes[error.args[1][0]]}") from None
    return [nodes[index] for index in order]
