"""Finds the integers behind float weights that were quantised in the file.

A convolution of floats gets such weights as constants, so it is folded, fused and packed as any
other. Each channel, or block of one, then still holds whole multiples of one step.
"""

import numpy as np

from onnc_wasm.ir.dtypes import FLOAT32, INT16, UINT8, Array
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.primitives import Map
from onnc_wasm.ir.view import View

MAX_CODE = 255
# A factor that was folded into the weights has rounded each of them once more.
ROUNDING = 2.0**-21


def unpacking(values: Array) -> Map | None:
    """Makes `[run, value, lane]` from codes of 4 or 8 bits, with a step for each run and lane."""
    if _steps(values[:1]) is None or (steps := _steps(values)) is None:
        return None
    whole = np.rint(values / steps).astype(INT16)
    zeros = -whole.min(1, keepdims=True, initial=0)
    largest = (whole + zeros).max()
    if largest > MAX_CODE:
        return None
    limit = 15 if largest <= 15 else MAX_CODE
    if whole.max() + zeros.max() <= limit:
        zeros = zeros.max(keepdims=True)
    runs, length, lanes = values.shape
    shape = (runs, length, 2, lanes // 2) if limit == 15 else (runs, length, 1, lanes)

    def spread(array: Array) -> View:
        last = shape[2:] if array.shape[2] == lanes else (1, array.shape[2])
        return View.of(array.reshape(*array.shape[:2], *last)).expand(shape)

    unsigned = (whole + zeros).astype(UINT8)
    codes: Formula
    if limit == 15:
        pairs = spread(unsigned[..., : lanes // 2] | unsigned[..., lanes // 2 :] << 4)
        shifts = View.of(np.array([[0], [4]], UINT8)).expand(shape)
        shifted = Apply(UINT8, "shift_right", (pairs, shifts))
        codes = Apply(UINT8, "and", (shifted, Literal.of(15, UINT8)))
    else:
        codes = spread(unsigned)
    floats = (Apply(FLOAT32, "cast", (each,)) for each in (codes, spread(zeros.astype(UINT8))))
    centred = Apply(FLOAT32, "sub", tuple(floats))
    return Map(View.empty(FLOAT32, shape), Apply(FLOAT32, "mul", (centred, spread(steps))))


def _steps(values: Array) -> Array | None:
    """The largest of which each run is made. It divides the least gap between two of its values."""
    rows = values.swapaxes(1, 2).reshape(-1, values.shape[1])
    sizes = np.sort(np.abs(rows), 1)
    peaks, gaps = sizes[:, -1:], np.diff(sizes, prepend=np.float32(0))
    least = gaps.min(1, keepdims=True, where=gaps > 0, initial=np.inf)
    steps, pending = np.ones_like(peaks), np.flatnonzero(peaks)
    for parts in range(1, MAX_CODE + 1):
        levels = np.rint(parts * peaks[pending] / least[pending])
        if not (levels <= MAX_CODE).all():
            return None
        own, guess = rows[pending], peaks[pending] / levels
        whole = np.rint(own / guess)
        # Where nothing was folded in, the file's scale is at most a last bit away, and is exact.
        for neighbour in (np.nextafter(guess, 0), np.nextafter(guess, np.inf)):
            guess = np.where((whole * neighbour == own).all(1, keepdims=True), neighbour, guess)
        steps[pending] = guess
        pending = pending[~(np.abs(whole * guess - own) <= ROUNDING * np.abs(own)).all(1)]
        if not pending.size:
            return steps.reshape(len(values), 1, -1)
    return None
