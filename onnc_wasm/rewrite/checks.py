"""Makes each check of sizes as soon as they are known."""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.primitives import Block, Loop, Require, SetSize, Step, walk
from onnc_wasm.ir.sizes import Symbol


def check_early(block: Block) -> None:
    """A value may come to be written straight to a place whose sizes a later node checks."""
    known_after: dict[Symbol, int] = {}
    places: dict[Step, tuple[int, bool]] = {}
    for place, step in enumerate(block):
        primitive = step.primitive
        if isinstance(primitive, Require):
            parts = primitive.least, primitive.size, primitive.most
            needed = (known_after.get(s, -1) for part in parts for s in sizes.symbols(part))
            places[step] = max(needed, default=-1), True
            continue
        places[step] = place, False
        for inner in (each.primitive for each in walk([step])):
            if isinstance(inner, SetSize | Loop):
                known_after[inner.symbol if isinstance(inner, SetSize) else inner.index] = place
        for inner_block in primitive.blocks:
            check_early(inner_block)
    block.sort(key=places.__getitem__)
