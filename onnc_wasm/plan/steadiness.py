"""Whether the sizes of a run's inputs settle how long it takes, whatever their values are.

A host may then trust a run that was quick to be quick again, and need not keep it interruptible.
"""

import math

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.primitives import Block, If, Loop, Primitive, Require, SetSize, walk
from onnc_wasm.ir.program import Graph
from onnc_wasm.ir.sizes import Size

# The longest way through the branches may have this many times the work of the shortest.
MAX_SPREAD = 8
# Less work than this is never felt, so such a branch may face an empty one.
SLIGHT_WORK = 1 << 20
# Work is a polynomial of the sizes. One that outgrows another does so by the time they are this.
_VAST_SIZE = 1 << 20


def is_steady(graph: Graph) -> bool:
    return all(map(_is_steady, graph.versions))


def _is_steady(version: Graph) -> bool:
    primitives = [step.primitive for step in walk(version.steps)]
    if any(map(_is_unforeseeable, primitives)):
        return False
    if not any(isinstance(primitive, If) for primitive in primitives):
        return True
    spans = (_work(version.steps, scale) for scale in (1, None, _VAST_SIZE))
    return all(most <= MAX_SPREAD * least + SLIGHT_WORK for least, most in spans)


def _is_unforeseeable(primitive: Primitive) -> bool:
    match primitive:
        case Loop():
            return primitive.condition is not None
        case KernelCall():  # A user's own kernel may do anything.
            kernels = (part.kernel for part in primitive.parts)
            return any(isinstance(kernel, Routine) and kernel.definitions for kernel in kernels)
    return isinstance(primitive, SetSize)


def _work(block: Block, scale: int | None) -> tuple[float, float]:
    """Operations and elements: the least of a run that succeeds, and the most of any."""
    least = most = 0.0
    for step in block:
        match it := step.primitive:
            case KernelCall():
                terms = [it.flops, *(view.size for view in (*it.reads, *it.writes))]
                low = high = float(sum(_at(term, scale) for term in terms))
            case If():
                lows, highs = zip(*(_work(side, scale) for side in it.blocks), strict=True)
                low, high = min(lows), max(highs)
            case Loop():
                count = max(_at(it.count, scale), 1)
                low, high = (count * work for work in _work(it.body, scale))
            case Require() if not (it.symbols or it.holds({})):
                return math.inf, most
            case _:
                continue
        least, most = least + low, most + high
    return least, most


def _at(size: Size, scale: int | None) -> int:
    """With each size of the inputs and the state as near to `scale` as it may be, or typical."""
    given = (symbol for symbol in sizes.symbols(size) if symbol.given)
    return sizes.typical(size, {s: min(max(scale or s.nominal, s.low), s.high) for s in given})
