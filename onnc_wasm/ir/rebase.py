"""Carries a view over from one arrangement of some values to another."""

from dataclasses import replace

from onnc_wasm.ir import sizes
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import View, merge_axes


def rebase(view: View, old: View, new: View) -> View | None:
    """What `view` becomes when each element `old[i]` is replaced by `new[i]`.

    `old` covers the buffer of `view`, so a place in that buffer is a number whose digits are
    indices of `old`. Strides express the result if walking `view` never makes a digit carry.
    """
    if view == old:
        return new
    fits = view.buffer is old.buffer and old.covers_buffer and old.shape == new.shape
    if not fits or view.size == 0 or old.size == 0:
        return None
    old, new = merge_axes([old.permute(old.order), new.permute(old.order)])
    if old.rank <= 1:
        (scale,) = new.strides or (0,)
        strides = tuple(stride * scale for stride in view.strides)
        return replace(
            new, shape=view.shape, strides=strides, offset=new.offset + view.offset * scale
        )

    start = _digits(view.offset, old)
    steps = [_digits(stride, old) for stride in view.strides]
    for place, extent in enumerate(old.shape):
        travel = [step[place] * (n - 1) for step, n in zip(steps, view.shape, strict=True)]
        forwards = all(sizes.low(digits[place]) >= 0 for digits in (start, *steps))
        if not forwards or not sizes.at_most(start[place] + sizes.total(travel), extent - 1):
            return None

    def distance(digits: list[Size]) -> Size:
        return sizes.total(d * stride for d, stride in zip(digits, new.strides, strict=True))

    strides = tuple(map(distance, steps))
    return replace(new, shape=view.shape, strides=strides, offset=new.offset + distance(start))


def _digits(position: Size, dense: View) -> list[Size]:
    digits = []
    for stride in dense.strides:
        digit, position = sizes.divide(position, stride)
        digits.append(digit)
    return digits
