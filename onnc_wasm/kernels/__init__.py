"""Chooses kernels: replaces each computing primitive by the calls that carry it out."""

from onnc_wasm.ir.call import KernelCall
from onnc_wasm.ir.integer import IntegerConv, IntegerPool, PackedMatMul
from onnc_wasm.ir.primitives import (
    Block,
    Conv,
    FusionGroup,
    Gather,
    Map,
    MatMul,
    Pool,
    Primitive,
    Reduce,
    Scatter,
    Step,
)
from onnc_wasm.ir.program import Graph
from onnc_wasm.kernels import convolution, groups, integer, matmul, nests, packed, pooling
from onnc_wasm.kernels.context import Context


def select(graph: Graph, winograd: bool) -> Block:
    """Rewrites the graph's steps, and returns those that prepare weights at load."""
    context = Context(winograd)
    _select_in(graph.steps, context)
    return context.setup


def _select_in(block: Block, context: Context) -> None:
    steps: Block = []
    for step in block:
        for inner in step.primitive.blocks:
            _select_in(inner, context)
        context.origins = step.origins
        calls = _calls(step.primitive, context)
        steps += [step] if calls is None else [Step(call, step.origins) for call in calls]
    block[:] = steps


def _calls(primitive: Primitive, context: Context) -> list[KernelCall] | None:
    match primitive:
        case Map():
            return [nests.map_call(primitive)]
        case Reduce():
            return nests.reduce_calls(primitive)
        case Gather():
            return [nests.gather_call(primitive)]
        case Scatter():
            return [nests.scatter_call(primitive)]
        case MatMul():
            return matmul.calls(primitive, context)
        case Conv():
            return convolution.calls(primitive, context)
        case Pool():
            return [pooling.call(primitive)]
        case FusionGroup():
            inner = [call for part in primitive.body for call in _calls(part, context) or ()]
            return [groups.call(primitive, inner)]
        case IntegerConv():
            return integer.conv_calls(primitive, context)
        case IntegerPool():
            return [integer.pool_call(primitive)]
        case PackedMatMul():
            return [packed.call(primitive, context)]
    return None
