"""Fourier transforms and filter banks. A last axis of 2 holds real and imaginary parts."""

import math
from dataclasses import replace

import numpy as np

from onnc_wasm import limits
from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT64
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import routines
from onnc_wasm.lower.algebra.arrange import concat, contiguous, pad, reshape
from onnc_wasm.lower.algebra.tensor import Tensor, apply, arange, constant, stretch
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.static.known import known_array, known_ints, known_sizes
from onnc_wasm.reader.tensors import dtype_of


@operator("DFT")
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Tensor:
    if isinstance(axis, Tensor):
        (axis,) = known_ints(reshape(axis, ()))
    axis = x.axis((-2 if opset >= 20 else 1) if axis is None else axis)
    if axis == x.rank - 1:
        raise Error("its last axis holds real and imaginary parts, and cannot be transformed")
    signal = x.move_axis(axis, -2)
    gives_reals = inverse and onesided
    length = 2 * (signal.shape[-2] - 1) if gives_reals else signal.shape[-2]
    if dft_length is not None:
        length = _length(dft_length)
    if gives_reals:
        # The missing half mirrors the given one, which doubles the real part of each pair.
        signal = _fitted(signal, length // 2 + 1)
        bins = arange(length // 2 + 1).unsqueeze([1])
        signal = signal * (((bins > 0) & (2 * bins < length)).cast(x.dtype) + 1)
    spectrum = _transform(signal, length, inverse=bool(inverse))
    if onesided:
        spectrum = spectrum.narrow(-1, 0, 1) if inverse else _lower_half(spectrum, x)
    return spectrum.move_axis(-2, axis).cast(x.dtype)


@operator("STFT")
def stft(
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    """As in onnxruntime, a real signal may come without its last axis."""
    x = x.unsqueeze([2]) if x.rank == 2 else x
    if x.rank != 3:
        raise Error(f"its signal must be of rank 2 or 3, not {list(x.shape)}")
    (batch, samples, parts), step = x.shape, _length(frame_step)
    length = samples if window is None else window.size
    if frame_length is not None:
        length = _length(frame_length)
    trace.require(1, length, samples, "a frame is longer than the signal", "size_out_of_range")
    frames = replace(
        x,
        shape=(batch, (samples - length) // step + 1, length, parts),
        strides=(x.strides[0], x.strides[1] * step, *x.strides[1:]),
    )
    if window is not None:
        frames = frames * stretch(window, (length,)).unsqueeze([1])
    spectrum = _transform(frames, length, inverse=False)
    return (_lower_half(spectrum, x) if onesided else spectrum).cast(x.dtype)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """The corners of the triangles are rounded down to bins, as in ONNX's own test."""
    given = (num_mel_bins, dft_length, sample_rate, lower_edge_hertz, upper_edge_hertz)
    bands, length, rate, *edges = (known_array(reshape(value, ())).item() for value in given)
    if min(bands, length, rate) < 1 or not 0 <= edges[0] <= edges[1] <= rate / 2:
        raise Error("its counts must be positive, and its edges within half the sample rate")
    if (length // 2 + 1) * bands > limits.MAX_TABLE:
        raise Error(f"its result is too large; it may have {limits.MAX_TABLE:,} elements")
    # The mel scale's factor cancels out.
    lowest, highest = (math.log1p(edge / 700) for edge in edges)
    mels = np.linspace(lowest, highest, bands + 2, endpoint=False)
    corners = (length + 1) * (700 * np.expm1(mels)) // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    rising, falling = (bins - peak) / (peak - left).clip(1), (peak - bins) / (right - peak).clip(1)
    triangles = (1 + np.minimum(rising, falling)).clip(0)
    return constant(triangles, FLOAT64).cast(dtype_of(output_datatype))


def _length(scalar: Tensor) -> Size:
    (length,) = known_sizes(reshape(scalar, ()))
    trace.require(1, length, sizes.LARGEST, f"a length or step cannot be {length}")
    return length


def _fitted(signal: Tensor, length: Size) -> Tensor:
    """Cut or filled with zeros to `[..., length, 2]`."""
    *_, samples, parts = signal.shape
    if parts not in (1, 2):
        raise Error(f"its last axis must be of size 1 or 2, not {parts}")
    kept = sizes.minimum(samples, length)
    after = (*[0] * (signal.rank - 2), length - kept, 2 - parts)
    return pad(signal.narrow(-2, 0, kept), [0] * signal.rank, after, constant(0, signal.dtype))


def _lower_half(spectrum: Tensor, signal: Tensor) -> Tensor:
    if signal.shape[-1] != 1:
        raise Error("attribute 'onesided' needs a real signal")
    return spectrum.narrow(-2, 0, spectrum.shape[-2] // 2 + 1)


def _transform(signal: Tensor, length: Size, *, inverse: bool) -> Tensor:
    """Along the last axis but one, in float64."""
    trace.require(1, length, sizes.LARGEST, "its signal is empty")
    source = contiguous(_fitted(signal.cast(FLOAT64), length))
    turn = 2 * math.pi if inverse else -2 * math.pi
    angles = arange(length).cast(FLOAT64).unsqueeze([1]) * turn / length
    spectrum = routines.call_special(
        "fourier",
        Tensor.empty(FLOAT64, source.shape),
        scratch_bytes=16 * length,
        source=source,
        roots=contiguous(concat([apply("cos", angles), apply("sin", angles)], 1)),
        rows=sizes.product(source.shape[:-2]),
        length=length,
        settles_phases=signal.shape[-1] == 1 and signal.dtype != FLOAT64 and not inverse,
    )
    return spectrum / length if inverse else spectrum
