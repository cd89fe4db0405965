"""The choices between kernels, by shape and target. docs/performance.md gives the method."""

import math

from onnc_wasm.artifact.variants import Target
from onnc_wasm.ir import sizes
from onnc_wasm.ir.integer import IntegerConv
from onnc_wasm.ir.primitives import Conv
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import View
from onnc_wasm.kernels import toom_cook

# Handing a call to other threads costs a few microseconds, so it must take some tens of them.
MIN_PARALLEL_FLOPS = 1 << 19
MIN_PARALLEL_ELEMENTS = 1 << 15

# Up to this many rows, a product waits for its weights rather than for its arithmetic.
FEW_ROWS = 8
# Up to this many, it takes longer to pack a computed operand than to read it where it lies.
MAX_UNPACKED_ROWS = 2
# Fewer weights than this take only a few microseconds to read.
MIN_STREAMED_WEIGHTS = 1 << 16
# The least K and N for a product in 16-bit integers.
MIN_INT16_SIDE = 64

# An image of up to this many floats stays in the second-level cache until the next layer reads it.
CACHED_FLOATS = 1 << 17
# A larger one goes through a depthwise layer in bands of about this size.
BAND_FLOATS = 1 << 15
# An expansion takes one row of the image at a time, which must fill a few register tiles.
MIN_EXPANDED_WIDTH = 20
# Threads divide fused layers by rows, and each expands those at its edges for itself.
MIN_BANDED_HEIGHT = 20
# With more channels on its other side, a pointwise layer hardly waits for the image.
MAX_BANDED_CHANNELS = 128

# For each side of a kernel, the output tiles that the runtime has transforms for.
WINOGRAD_TILES = {3: (2, 4), 4: (3,), 5: (2,)}
# Along one axis a tile has this many outputs, and a kernel is cut into segments as long.
LINE_TILE = 4

# The costs below are cycles of a core, fitted to profiles.
# Starting and storing a register tile takes as long as this many of its terms.
IDLE_TERMS = 4
# Weights come from main memory on each run, and there is no prefetch instruction to hide that.
WEIGHT_BYTES_PER_CYCLE = 8
# The price put on a byte of memory, and on the time to fill it at load. At this price 512 channels
# at 7x7 take F(2,3): F(4,3) is a fifth faster there, with more than twice the weights.
CYCLES_PER_EXPANDED_BYTE = 0.1
# To find the pixels of one tile.
TILE_CYCLES, LINE_TILE_CYCLES = 600, 80
# For one vector: to pass through a transform, and into a patch.
TRANSFORM_CYCLES = 3.6
COPY_CYCLES = 1.6
# For one value to pass into a block of pixels.
BLOCKING_CYCLES = 1.5
# For one vector of integers: a dot product and its sum, or a term of a transform.
DOT_CYCLES, TERM_CYCLES = 0.66, 0.8
# For one vector of each of 3x3 taps in 8 bits: to meet a pixel; and by Winograd's method, to be
# transformed and to meet a tile.
TAPS_CYCLES, FILTER_CYCLES, POINTS_CYCLES = 4.4, 35, 27

# In 8 bits, Winograd's weights are 8 times as large. On a small image, reading them takes the time
# saved, so there they are transformed on each run, for a few inputs at a time.
MIN_STORED_PIXELS, STREAMED_INPUTS = 100, 16
# With fewer inputs, the transforms of the outputs take it.
MIN_WINOGRAD_INPUTS, MIN_STREAMED_INPUTS = 12, 32


def is_parallel(flops: Size) -> bool:
    return sizes.high(flops) >= MIN_PARALLEL_FLOPS


def is_parallel_product(flops: Size, weights: Size) -> bool:
    return is_parallel(flops) or sizes.high(weights) >= MIN_STREAMED_WEIGHTS


def streams_weights(rows: Size, weights: Size) -> bool:
    """Whether a product may, in some run, be bound by the memory's speed."""
    return sizes.low(rows) <= FEW_ROWS and sizes.high(weights) >= MIN_STREAMED_WEIGHTS


def gains_from_int16(m: Size, k: Size, n: Size) -> bool:
    """Whether a product is large enough to pay for rounding its rows and scaling its sums."""
    return sizes.typical(m) > FEW_ROWS and min(sizes.high(k), sizes.high(n)) >= MIN_INT16_SIDE


def gains_from_table(operations: int, elements: Size) -> bool:
    """Whether to look up each of so many bytes is faster than to compute it."""
    return operations >= 8 and sizes.typical(elements) >= 1024


def is_parallel_loop(elements: Size) -> bool:
    return sizes.high(elements) >= MIN_PARALLEL_ELEMENTS


def packed_rows(m: Size, k: Size) -> int:
    """MC: how many rows of A to pack at a time.

    They should stay in the cache, yet be enough to pay for each pass over the weights.
    """
    fitting = (1 << 13) // max(sizes.typical(k), 1) // 60 * 60
    return max(min(max(fitting, 60), sizes.high(m)), 1)


def depthwise_band(conv: Conv, *, drains: bool) -> int:
    """The rows for which all channels are done together."""
    height, row = (
        sizes.high(conv.output.shape[2]),
        sizes.typical(sizes.product(conv.output.shape[3:])),
    )
    if not drains and height * row <= CACHED_FLOATS:
        return max(height, 1)
    return max(min(BAND_FLOATS // max(row, 1), height), 1)


def fuses_expansion(conv: Conv, inputs: Size) -> bool:
    """Whether the pointwise layer before a depthwise one should write straight into its lines."""
    is_wide = sizes.typical(conv.source.shape[3]) >= MIN_EXPANDED_WIDTH
    return is_wide and _is_worth_banding(conv.source, inputs)


def fuses_projection(conv: Conv, outputs: Size) -> bool:
    """Whether the pointwise layer after a depthwise one should take each band as it is done."""
    return _is_worth_banding(conv.output, outputs)


def _is_worth_banding(image: View, narrow: Size) -> bool:
    height, size = sizes.typical(image.shape[2]), sizes.typical(sizes.product(image.shape[1:]))
    is_light = sizes.high(narrow) <= MAX_BANDED_CHANNELS
    return is_light and size > CACHED_FLOATS and height >= MIN_BANDED_HEIGHT


def winograd_tile(conv: Conv, target: Target) -> int | None:
    """The side of the output tile that is cheapest for a layer, or None for the direct kernel."""
    _, outputs, _, taps, wide, channels = map(sizes.high, conv.weights.shape)
    height, width = map(sizes.typical, conv.output.shape[2:4])
    _, stride, across = conv.window.strides
    side, inputs = -(-taps // stride), channels * stride**2
    gaps, lanes = conv.window.dilations[1:], target.lanes
    square = conv.is_flat and (taps, stride) == (wide, across) and min(stride, max(gaps)) == 1
    fits = inputs % lanes == 0 and (outputs % lanes == 0 or conv.weights.shape[0] == 1)
    if not (square and fits and conv.weights.is_constant):
        return None

    polyphase, outputs = is_polyphase(conv), outputs + -outputs % lanes

    def cycles(tile: int | None) -> float:
        if tile is None:
            return _direct_cycles(height * width, taps**2 * channels, outputs, target)
        down, across = winograd_tiles(height, gaps[0], tile), winograd_tiles(width, gaps[1], tile)
        points = tile + side - 1
        vectors = points**2 * (inputs + outputs) / lanes
        transforms = (
            down * across * (TILE_CYCLES * (3 if polyphase else 1) + vectors * TRANSFORM_CYCLES)
        )
        blocking = height * width * inputs * BLOCKING_CYCLES if stride > 1 and not polyphase else 0
        # Tiles that are an output short skip the last point, as do odd phases.
        rows, planes = max(height, down * (tile - 1)) + down * (side - 1), points
        columns = max(width, across * (tile - 1)) + across * (side - 1)
        if polyphase:
            rows, columns, planes = rows + down * tile, columns + across * tile, points + tile
        k = channels if polyphase else inputs
        memory = 4 * planes**2 * k * outputs * CYCLES_PER_EXPANDED_BYTE
        products = planes**2 * _product_cycles(rows * columns / planes**2, k, outputs, target)
        return products + transforms + blocking + memory

    tiles = WINOGRAD_TILES.get(side, ())
    return min((None, *((4,) if polyphase and channels % lanes == 0 else tiles)), key=cycles)


def winograd_tiles(extent: int, dilation: int, tile: int) -> int:
    """Along one axis. The outputs that lie a dilation apart are tiled as an image of their own."""
    return min(dilation, extent) * -(-extent // (dilation * tile))


def is_polyphase(conv: Conv) -> bool:
    """Whether Winograd's kernel would take the layer at its stride, as F(4,2) of four phases."""
    return (conv.window.kernel[2], conv.window.strides[2]) == (3, 2)


def winograd_line(conv: Conv, target: Target) -> tuple[int, int] | None:
    """The points and the segments for a layer that slides along one axis, if that is cheaper."""
    _, outputs, *kernel, inputs = map(sizes.high, conv.weights.shape)
    length, stride, dilation = kernel.pop(), conv.window.strides[2], conv.window.dilations[2]
    taps = -(-length // stride)  # The pixels within one step count as the channels of one.
    if kernel != [1, 1] or taps < 2 or min(stride, dilation) > 1 or not conv.weights.is_constant:
        return None
    *others, width = map(sizes.typical, conv.output.shape[:4])
    lines = math.prod(others)
    tiles = lines * winograd_tiles(width, dilation, LINE_TILE)

    def cycles(choice: tuple[int, int] | None) -> float:
        if choice is None:
            return _direct_cycles(lines * width, length * inputs, outputs, target)
        points, k = choice[0], choice[1] * stride * inputs
        vectors = points * (stride * inputs + outputs) / target.lanes
        transforms = tiles * (stride * LINE_TILE_CYCLES + vectors * TRANSFORM_CYCLES)
        memory = 4 * points * k * outputs * CYCLES_PER_EXPANDED_BYTE
        return points * _product_cycles(tiles, k, outputs, target) + transforms + memory

    # The last segment may have as many taps as the points allow: 2 to 5.
    choices = [(n, 1 + max(-(-(taps - (n - 3)) // LINE_TILE), 0)) for n in (5, 6, 7, 8)]
    return min([None, *(each for each in choices if each[0] > 6 or each[1] == 1)], key=cycles)


def integer_winograd(conv: IntegerConv, target: Target) -> str | None:
    """Where Winograd's method pays in 8 bits: with filters that are "stored" or "streamed"."""
    (deep, taps, wide), (_, stride, across) = conv.window.kernel, conv.window.strides
    batch, depth, height, width, groups, _ = map(sizes.typical, conv.output.shape)
    channels, side = conv.source.shape[5], -(-taps // stride)
    is_square = (taps, stride) == (wide, across) and max(conv.window.dilations) == 1
    is_flat = (deep, depth, conv.source.shape[1], groups) == (1, 1, 1, 1)
    if not (is_square and is_flat and side in (3, 4) and isinstance(channels, int)):
        return None
    inputs, pixels = channels * stride**2, height * width
    if inputs % 2 or inputs < max(2 * target.lanes, MIN_WINOGRAD_INPUTS) or min(height, width) < 4:
        return None
    if pixels >= MIN_STORED_PIXELS:
        return "stored"
    if (taps, stride, inputs % STREAMED_INPUTS) != (3, 1, 0) or inputs < MIN_STREAMED_INPUTS:
        return None
    tiles = batch * -(-height // 4) * -(-width // 4)
    cycles = POINTS_CYCLES * (tiles + tiles % 2) + FILTER_CYCLES * -(-tiles // 16)
    return "streamed" if cycles < batch * pixels * TAPS_CYCLES else None


def integer_line(conv: IntegerConv, target: Target) -> toom_cook.Algorithm | None:
    """The same for 8 bits."""
    *kernel, taps = conv.window.kernel
    groups, _, outputs = map(sizes.high, conv.weights.shape)
    inputs, dilation = sizes.high(conv.source.shape[5]), conv.window.dilations[2]
    is_constant = conv.weights.is_constant and conv.weight_zeros.is_constant
    fits = inputs % 2 == 0 and inputs >= 2 * target.lanes and conv.source.strides[5] == 1
    if not ([*kernel, groups, conv.window.strides[2]] == [1] * 4 and is_constant and fits):
        return None
    *others, width = map(sizes.typical, conv.output.shape[:4])

    def cycles(algorithm: toom_cook.Algorithm | None) -> float:
        def product(m: int, k: int, weight_bytes: int) -> float:
            dots = m * (k / 2 + IDLE_TERMS) * DOT_CYCLES / target.lanes
            return outputs * (dots + weight_bytes * k / WEIGHT_BYTES_PER_CYCLE)

        if algorithm is None:
            return product(math.prod(others) * width, taps * inputs, 1)
        tiles = math.prod(others) * winograd_tiles(width, dilation, algorithm.tile)
        terms = (algorithm.terms[0] * inputs / 2 + algorithm.terms[1] * outputs) / target.lanes
        transforms = tiles * (algorithm.tile * LINE_TILE_CYCLES + terms * TERM_CYCLES)
        memory = 2 * algorithm.points * inputs * outputs * CYCLES_PER_EXPANDED_BYTE
        return algorithm.points * product(tiles, inputs, 2) + transforms + memory

    return min([None, *toom_cook.algorithms(taps)], key=cycles)


def _product_cycles(m: float, k: float, n: int, target: Target) -> float:
    return n * (m * (k + IDLE_TERMS) / target.products_per_cycle + 4 * k / WEIGHT_BYTES_PER_CYCLE)


def _direct_cycles(pixels: int, k: int, n: int, target: Target) -> float:
    return _product_cycles(pixels, k, n, target) + pixels * k * COPY_CYCLES / target.lanes
