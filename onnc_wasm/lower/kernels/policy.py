"""The choices between kernels, by shape alone. docs/performance.md gives the method."""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.primitives import Conv
from onnc_wasm.ir.sizes import Size

# Handing a call to other threads costs a few microseconds, so it must take some tens of them.
SPREAD_FLOPS = 1 << 19
SPREAD_ELEMENTS = 1 << 15

# The costs below are cycles of a core with two 128-bit multiply-add units.
PRODUCTS_PER_CYCLE = 7.5
# Weights come from main memory on each run, and there is no prefetch instruction to hide that.
WEIGHT_BYTES_PER_CYCLE = 8
# The price put on a byte of memory and on the time to fill it at load.
CYCLES_PER_EXPANDED_BYTE = 0.05
# To move one value of a tile through the input or the output transform.
TRANSFORM_CYCLES = 0.7


def spreads(flops: Size) -> bool:
    return sizes.high(flops) >= SPREAD_FLOPS


def staged_rows(depth: Size, rows: Size) -> int:
    """How many rows of a product's left side to gather at a time.

    They should stay in the cache, yet be enough to pay for each pass over the weights.
    """
    fitting = (1 << 13) // max(sizes.high(depth), 1) // 60 * 60
    return max(min(max(fitting, 60), sizes.high(rows)), 1)


def winograd_tile(conv: Conv) -> int | None:
    """The side of the output tile that is cheapest for a layer, or None for the direct kernel."""
    groups, outputs, *_, inputs = map(sizes.high, conv.weights.shape)
    _, depth, height, width = map(sizes.high, conv.output.shape[:4])
    window = conv.window
    if (
        window.kernel not in TILES
        or (window.strides, window.dilations) != ((1, 1, 1), (1, 1, 1))
        or (depth, conv.source.shape[1]) != (1, 1)
        or inputs % 4
        or outputs % 4
        or not conv.weights.is_constant
    ):
        return None
    side = window.kernel[-1]

    def cost(tile: int | None) -> float:
        points = side**2 if tile is None else (tile + side - 1) ** 2
        places = -(-height // (tile or 1)) * -(-width // (tile or 1))
        weights = groups * points * inputs * outputs
        cycles = places * weights / PRODUCTS_PER_CYCLE + 4 * weights / WEIGHT_BYTES_PER_CYCLE
        if tile is None:
            return cycles
        transforms = places * points * groups * (inputs + outputs) * TRANSFORM_CYCLES
        return cycles + transforms + 4 * weights * CYCLES_PER_EXPANDED_BYTE

    return min((None, *TILES[window.kernel]), key=cost)


TILES: dict[tuple[int, ...], tuple[int, ...]] = {(1, 3, 3): (2, 4), (1, 5, 5): (2,)}
