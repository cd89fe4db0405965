"""8-bit convolutions and matrix products."""

from dataclasses import replace

import numpy as np

from onnc_wasm.artifact.variants import CACHE_LINE
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.dtypes import INT8, INT16, INT32, Array
from onnc_wasm.ir.integer import IntegerConv
from onnc_wasm.ir.primitives import Window
from onnc_wasm.ir.view import View
from onnc_wasm.kernels import policy, toom_cook, winograd
from onnc_wasm.kernels.arguments import Struct, gemm_label, layer_call, layer_flops, matrices
from onnc_wasm.kernels.nests import map_call
from onnc_wasm.kernels.selection import Selection, calls_for

# Codes of rows are read once for each panel, slowly enough for the second-level cache.
PACKED_BYTES = 1 << 17
# As in int8/conv.c: from this many rows on, each panel is rearranged for them.
MANY_ROWS = 8
# Weights of one sign that add up to this, times codes below 128, still fit 16 bits.
MAX_OCTET_WEIGHT = 258
# Beyond this share of heavy octets, it is cheaper to widen the sums of every quad.
MAX_HEAVY_SHARE = 0.08

# F(4,3) has 6 x 6 points, and int8/winograd.c shows that it leaves 26 right bits.
WINOGRAD_POINTS = 36
WINOGRAD_SUM_LIMIT = 1 << 25
WINOGRAD_TILES = 16


@calls_for.register
def integer_calls(conv: IntegerConv, selection: Selection) -> list[KernelCall]:
    if conv.is_depthwise:
        return _depthwise(conv, selection)
    if selection.winograd and (method := _winograd_method(conv, selection)):
        return _winograd(conv, method == "streamed", selection)
    algorithm = policy.integer_line(conv, selection.target) if selection.winograd else None
    if algorithm and _largest_sum(conv) < 1 << (31 - algorithm.shift):
        return [_winograd_line(conv, algorithm, selection)]
    return _direct(conv, selection)


def _direct(conv: IntegerConv, selection: Selection) -> list[KernelCall]:
    operands, (_, k, n) = (conv.weights, conv.weight_zeros), conv.weights.shape
    weights, packing = _panels(*operands, selection)
    pixels, panel = sizes.product(conv.output.shape[:4]), selection.target.vector_bytes
    terms = 2 * sizes.ceil_div(k, 2)
    rows = max(min(max(PACKED_BYTES // sizes.typical(terms), 50), 144, sizes.high(pixels)), 1)
    mc = _round_up(rows, selection.target.int8_rows)
    wide, is_tall = weights.dtype == INT16, sizes.high(pixels) >= MANY_ROWS
    tuning: Struct = {"wide": wide, "mc": mc, "store": _inner_loop("store_rows", conv)}
    spare_bytes: sizes.Size = 0
    if wide or is_tall:
        tuning["wide_gemm"] = _inner_loop("wide_gemm", conv)
    if not wide:
        tuning["narrow_gemm"] = _inner_loop("narrow_gemm", conv)
        tuning["shifts"] = _shifts(*operands, selection)
    if not wide and is_tall:
        tuning["heavy"] = _heavy_octets(*operands, selection)
        # Sums, codes and outliers for each row; a panel, widened or in quads; the row of zeros.
        spare_bytes = mc * (4 * panel + 2 * terms) + (2 * terms + 12) * panel + terms
    if not wide and policy.streams_weights(pixels, k * n):
        tuning["gemv"] = "onnc_narrow_gemv"
        spare_bytes = sizes.maximum(spare_bytes, 4 * _round_up(sizes.high(n), panel))
    name = "matmul" if conv.window.kernel == (1, 1, 1) else "conv"
    scratch_bytes = mc * (2 * terms + 4) + panel + spare_bytes
    return [*packing, _call(conv, "conv", name, weights, tuning, scratch_bytes)]


def _heavy_octets(b: View, zeros: View, selection: Selection) -> View | None:
    """The lists of int8/byte_gemm.h as int8/conv.h has them, unless they would be too long."""

    def listed() -> View:
        weights = (b.array - _centres(b, zeros)).astype(INT8)
        (batch, k, n), target = weights.shape, selection.target
        weights = np.pad(weights, ((0, 0), (0, -k % 8), (0, -n % target.vector_bytes)))
        # [matrix, octet, quad, pair, term, panel, vector, lane]
        octets = weights.reshape(batch, -(-k // 8), 2, 2, 2, -1, 4, target.lanes)
        gains = np.maximum(octets, 0).sum((2, 4), INT16)
        losses = gains - octets.sum((2, 4), INT16)
        is_heavy = (np.maximum(gains, losses) > MAX_OCTET_WEIGHT).any((2, 5)).swapaxes(1, 2)
        if is_heavy.mean() > MAX_HEAVY_SHARE:
            return View.of(np.empty(0, INT32))
        lists = is_heavy.reshape(-1, 4 * is_heavy.shape[2])
        starts = np.cumsum([len(lists) + 1, *lists.sum(1)])
        return View.of(np.concatenate([starts, lists.nonzero()[1]]).astype(INT32))

    lists = selection.once(("heavy octets", b, zeros), listed)
    return lists if lists.size != 0 else None


def _depthwise(conv: IntegerConv, selection: Selection) -> list[KernelCall]:
    matrix, zeros = (view.permute((2, 1, 0)) for view in (conv.weights, conv.weight_zeros))
    weights, packing = _wide_panels(matrix, zeros, selection)
    _, taps, channels = matrix.shape
    panel = selection.target.vector_bytes
    scratch_bytes = sizes.ceil_div(channels, panel) * (
        selection.target.panel_epilogue_bytes + panel
    )
    scratch_bytes += 2 * 8 * (taps + 1)  # Two lists of offsets.
    tuning: Struct = {"compute": _inner_loop(f"depthwise_{conv.source.dtype.name}", conv)}
    return [*packing, _call(conv, "depthwise", "depthwise", weights, tuning, scratch_bytes)]


def _winograd_method(conv: IntegerConv, selection: Selection) -> str | None:
    operands, method = (
        (conv.weights, conv.weight_zeros),
        policy.integer_winograd(conv, selection.target),
    )
    if (
        not method
        or not all(view.is_constant for view in operands)
        or _shifts(*operands, selection)
    ):
        return None
    return method if _largest_sum(conv) < WINOGRAD_SUM_LIMIT else None


def _largest_sum(conv: IntegerConv) -> int:
    """Inputs span 255 around their zero point, so weights of opposite signs share that reach."""
    weights = conv.weights.array - conv.weight_zeros.unexpand().array.astype(INT16)
    return 255 * int((np.abs(weights).sum(axis=1) + np.abs(weights.sum(axis=1))).max()) // 2


def _winograd(original: IntegerConv, streams: bool, selection: Selection) -> list[KernelCall]:
    conv, copying = _unstrided(original, selection)
    inputs, panel = sizes.high(conv.source.shape[5]), selection.target.vector_bytes
    operands, taps = (conv.weights, conv.weight_zeros), conv.window.kernel[2]

    def transformed() -> View:
        filters, _ = _panels(*operands, selection)
        panels = filters.shape[1]
        result = View.empty(INT16, [panels * WINOGRAD_POINTS * inputs * panel])
        arguments: Struct = {"filters": filters, "taps": taps, "inputs": inputs, "panels": panels}
        routine, label = Routine("int8_winograd_filters", "int8/winograd.h"), "winograd filters"
        selection.at_load(KernelCall(routine, {"output": result}, arguments, f"int8 {label}"))
        return result

    tiles = WINOGRAD_TILES
    if streams:
        weights, _ = _panels(*operands, selection)
        batch, _, height, width = map(sizes.high, conv.output.shape[:4])
        tiles = _round_up(min(max(batch * -(-height // 4) * -(-width // 4), 1), tiles), 2)
    else:
        weights = selection.once(("int8 winograd", taps, *operands), transformed)
    spare_bytes = 2 * policy.STREAMED_INPUTS * panel if streams else CACHE_LINE
    scratch_bytes = WINOGRAD_POINTS * (tiles * (4 * panel + 2 * inputs) + spare_bytes)
    tuning: Struct = {
        "store": _inner_loop("store_tile", conv),
        "block_tiles": tiles,
        "streams": streams,
    }
    name = f"winograd F({7 - taps},{taps}){' streamed' * streams}"
    call = _call(conv, "winograd", name, weights, tuning, scratch_bytes + inputs + panel)
    return [*copying, replace(call, flops=layer_flops(original))]


def _unstrided(conv: IntegerConv, selection: Selection) -> tuple[IntegerConv, list[KernelCall]]:
    """An equal convolution of blocks of pixels, and the copies that make those."""
    taps, stride = conv.window.kernel[2], conv.window.strides[2]
    if stride == 1:
        return conv, []
    side, outputs = -(-taps // stride), sizes.high(conv.weights.shape[2])

    def folded() -> View:
        centred = (conv.weights.array - _centres(conv.weights, conv.weight_zeros)).astype(INT8)
        rest = (0, side * stride - taps)
        padded = np.pad(centred.reshape(taps, taps, -1), (rest, rest, (0, 0)))
        blocks = padded.reshape(side, stride, side, stride, -1).swapaxes(1, 2)
        return View.of(blocks.reshape(1, -1, outputs))

    weights = selection.once(("int8 blocks", stride, taps, conv.weights, conv.weight_zeros), folded)
    zeros = selection.once("no zero points", lambda: View.of(np.zeros((), INT32)))
    space = tuple(extent + side - 1 for extent in conv.output.shape[2:4])
    pads = conv.window.pads[1:]
    source, copies = winograd.blocked(conv.source, stride, pads, space, conv.source_zero)
    window = Window((1, side, side), (1, 1, 1), (1, 1, 1), (0, 0, 0))
    zeros = zeros.expand(weights.shape)
    unstrided = replace(conv, source=source, weights=weights, weight_zeros=zeros, window=window)
    return unstrided, [map_call(copy, selection.target) for copy in copies]


def _winograd_line(
    conv: IntegerConv, algorithm: toom_cook.Algorithm, selection: Selection
) -> KernelCall:
    inputs, taps, target = sizes.high(conv.source.shape[5]), conv.window.kernel[2], selection.target
    operands = conv.weights, conv.weight_zeros

    def transformed() -> View:
        filters, _ = _panels(*operands, selection)
        panels = filters.shape[1]
        result = View.empty(INT16, [panels * algorithm.points * inputs * target.vector_bytes])
        arguments: Struct = {
            "filters": filters,
            "shifts": _shifts(*operands, selection),
            "evaluate": toom_cook.filter_table(algorithm, taps, inputs, target),
            "taps": taps,
            "points": algorithm.points,
            "pairs": inputs // 2,
            "panels": panels,
        }
        routine = Routine("int8_winograd1d_filters", "int8/winograd1d.h")
        call = KernelCall(routine, {"output": result}, arguments, "int8 winograd filters")
        selection.at_load(
            replace(call, parallel=True, scratch_bytes=4 * taps * target.vector_bytes)
        )
        return result

    weights = selection.once(("int8 winograd1d", algorithm, *operands), transformed)
    tiles = min(WINOGRAD_TILES, -(-sizes.high(conv.output.shape[3]) // algorithm.tile))
    tiles = _round_up(max(tiles, 1), target.int8_rows)
    tuning, scratch_bytes = toom_cook.block_tables(algorithm, tiles, inputs, target)
    tuning["store"] = _inner_loop("store_rows", conv)
    return _call(
        conv, "winograd1d", f"winograd F({algorithm.tile},{taps})", weights, tuning, scratch_bytes
    )


def _panels(b: View, zeros: View, selection: Selection) -> tuple[View, list[KernelCall]]:
    """The panels of int8/gemm.h, and the calls that each run needs to fill them."""
    if not (b.is_constant and zeros.is_constant):
        return _wide_panels(b, zeros, selection)

    def interleaved() -> View:
        weights = (b.array - _centres(b, zeros)).astype(INT8)
        (batch, k, n), panel = weights.shape, selection.target.vector_bytes
        padded = np.pad(weights, ((0, 0), (0, k % 2), (0, -n % panel)))
        pairs = padded.reshape(batch, -(-k // 2), 2, -1, panel).transpose(0, 3, 1, 4, 2)
        return selection.packed(pairs.reshape(*pairs.shape[:3], -1), 2)

    return selection.once(("int8 panels", b, zeros), interleaved), []


def _centres(b: View, zeros: View) -> Array:
    """What comes off constant weights: their zero points, if they then still fit 8 bits."""
    own = zeros.unexpand().array.astype(INT16)
    low, high = b.array.min(1, keepdims=True) - own, b.array.max(1, keepdims=True) - own
    fits = low.min() >= -128 and high.max() <= 127
    return own if fits else np.full_like(own, 0 if b.dtype == INT8 else 128)


def _shifts(b: View, zeros: View, selection: Selection) -> View | None:
    shifts = (_centres(b, zeros) - zeros.narrow(1, 0, 1).array)[:, 0].astype(INT32)
    padded = np.pad(shifts, ((0, 0), (0, -shifts.shape[1] % selection.target.vector_bytes)))
    return selection.once(("shifts", b, zeros), lambda: View.of(padded)) if shifts.any() else None


def _wide_panels(b: View, zeros: View, selection: Selection) -> tuple[View, list[KernelCall]]:
    (batch, k, n), panel = b.shape, selection.target.vector_bytes
    result = View.empty(INT16, (batch, sizes.ceil_div(n, panel), sizes.ceil_div(k, 2), panel, 2))
    arguments: Struct = {
        "source": matrices(b),
        "zero_points": matrices(zeros),
        "is_signed": b.dtype == INT8,
        "batch": batch,
        "k": k,
        "n": n,
    }
    routine = Routine("int8_pack", "int8/gemm.h")
    call = KernelCall(routine, {"output": result}, arguments, "int8 pack")
    if not (b.is_constant and zeros.is_constant):
        return result, [replace(call, parallel=policy.is_parallel_loop(b.size))]

    def at_load() -> View:
        selection.at_load(call)
        return result

    return selection.once(("int16 panels", b, zeros), at_load), []


def _call(
    conv: IntegerConv,
    kernel: str,
    name: str,
    weights: View,
    tuning: Struct,
    scratch_bytes: sizes.Size,
) -> KernelCall:
    groups, k, n = conv.weights.shape
    label = f"int8 {name} {gemm_label(groups, sizes.product(conv.output.shape[:4]), k, n)}"
    routine = Routine(f"int8_{kernel}", f"int8/{kernel}.h")
    return layer_call(conv, routine, label, weights, tuning, scratch_bytes)


def _inner_loop(name: str, conv: IntegerConv) -> str:
    if conv.output.dtype.itemsize != 1:
        return f"onnc_{name}_to_{conv.output.dtype.name}"
    return f"onnc_{name}_to_bytes{'' if conv.epilogue.output_scale is None else '_via_floats'}"


def _round_up(count: int, unit: int) -> int:
    return count + -count % unit
