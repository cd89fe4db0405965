"""Finds products of constants, such as DeBERTa's of its relative positions, to run once at load.

To fold them would make the download larger, since other steps still need their weights.
"""

from collections import defaultdict

from onnc_wasm.ir import sizes
from onnc_wasm.ir.integer import IntegerConv, PackedMatMul
from onnc_wasm.ir.primitives import Conv, FusionGroup, Map, MatMul, Reduce, Step, walk
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.view import Buffer

_PRODUCTS = MatMul | Conv | PackedMatMul | IntegerConv


def hoist(graph: Graph) -> list[Step]:
    """Takes such products out of the graph, with the steps that lead to them."""
    writers: dict[Buffer, list[Step]] = defaultdict(list)
    for step in walk(graph.steps):
        for view in step.primitive.writes:
            writers[view.buffer].append(step)
    ports = graph.ports

    def sources(step: Step) -> list[Step]:
        read = (view.buffer for view in step.primitive.reads)
        return [writer for buffer in read for writer in writers[buffer] if writer is not step]

    def is_fixed(step: Step) -> bool:
        primitive = step.primitive
        if not isinstance(primitive, _PRODUCTS | Map | Reduce | FusionGroup):
            return False
        if len({view.buffer for view in primitive.writes}) != 1:
            return False
        own = {primitive.index} if isinstance(primitive, FusionGroup) else set()
        views = (*primitive.reads, *primitive.writes)
        varies = (v.buffer.mutable or v.buffer in ports or v.symbols - own for v in views)
        return not any(varies) and fixed.issuperset(sources(step))

    fixed: set[Step] = set()
    for step in graph.steps:
        if is_fixed(step):
            fixed.add(step)

    def pays(step: Step) -> bool:
        """Its result stays in memory for good, so it may be no larger than its operands."""
        (output,), reads = step.primitive.writes, step.primitive.reads
        is_small = sizes.at_most(output.size, sizes.total(view.unexpand().size for view in reads))
        return is_small and fixed.issuperset(writers[output.buffer])

    hoisted: set[Step] = set()
    pending = [step for step in fixed if isinstance(step.primitive, _PRODUCTS) and pays(step)]
    while pending:
        if (step := pending.pop()) not in hoisted:
            hoisted.add(step)
            pending += [*sources(step), *writers[step.primitive.writes[0].buffer]]
    steps = [step for step in graph.steps if step in hoisted]
    graph.steps[:] = (step for step in graph.steps if step not in hoisted)
    return steps
