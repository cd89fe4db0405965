"""Measures how far an array lies from its reference."""

from dataclasses import dataclass, replace

import numpy as np

from onnc_wasm.formats.arrays import Array, is_float, is_text, shape_text, type_name

# The error allowed, as a fraction of the reference's largest value. Integers must be equal.
_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
_USUAL_TOLERANCE = 1e-4

# Masks are filled with -1e9 or the lowest float, beside which any error would look small.
_FILLER = 1e9


@dataclass(frozen=True)
class Comparison:
    agrees: bool
    detail: str
    error: float = 0  # As a fraction of the largest value, where that can be measured.
    in_float64: bool = False  # Whether the reference was off, and the graph in float64 decided.


def compare(actual: Array, expected: Array, tolerance: float | None = None) -> Comparison:
    if (found := type_name(actual.dtype)) != (wanted := type_name(expected.dtype)):
        return Comparison(False, f"the type is {found}, not {wanted}")
    if actual.shape != expected.shape:
        shapes = f"{shape_text(actual.shape)}, not {shape_text(expected.shape)}"
        return Comparison(False, f"the shape is {shapes}")
    if not expected.size:
        return Comparison(True, "both are empty")
    if is_text(expected.dtype):
        return _exactly(actual.astype(str), expected.astype(str))
    if tolerance is None:
        if not is_float(expected.dtype):
            return _exactly(actual, expected)
        tolerance = tolerance_of(expected.dtype.name)
    return _closely(actual.astype(float), expected.astype(float), tolerance)


def tolerance_of(dtype: str) -> float:
    return _TOLERANCES.get(dtype, _USUAL_TOLERANCE)


def arbitrated(found: Comparison, ours: Comparison, theirs: Comparison) -> Comparison:
    """Settles a difference, given how both sides compare with the graph in float64.

    It is not enough to be the nearer one: beside a reference that is far off, anything is.
    """
    if ours.agrees:
        detail = f"{ours.detail}, against the graph in float64; the reference is {_off(theirs)}"
        return Comparison(True, detail, ours.error, in_float64=True)
    sides = f"against the graph in float64 it is {_off(ours)}, and the reference {_off(theirs)}"
    return replace(found, detail=f"{found.detail}; {sides}")


def _off(comparison: Comparison) -> str:
    if comparison.error:
        return f"off by {comparison.error:.1e}"
    return "exact" if comparison.agrees else "wrong"


def _exactly(actual: Array, expected: Array) -> Comparison:
    wrong = actual != expected
    if not wrong.any():
        return Comparison(True, "equal")
    where = _example(actual, expected, int(wrong.argmax()))
    return Comparison(False, f"{wrong.sum()} of {wrong.size} values differ; {where}")


def _closely(actual: Array, expected: Array, tolerance: float) -> Comparison:
    finite = np.isfinite(actual) & np.isfinite(expected)
    unmatched = ~(finite | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))
    if unmatched.any():
        where = _example(actual, expected, int(unmatched.argmax()))
        return Comparison(False, f"NaN or infinity differs in {unmatched.sum()} places; {where}")

    with np.errstate(all="ignore"):
        sizes = np.where(finite, np.abs(expected), 0)
        errors = np.where(finite, np.abs(actual - expected), 0)
        relative = np.where(errors > 0, errors / np.maximum(sizes, _scale(sizes)), 0)
    if not errors.any():
        return Comparison(True, "equal")
    worst = int(relative.argmax())
    error = float(relative.flat[worst])
    detail = f"error {errors.flat[worst]:.2g}, {error:.1e} of the largest value"
    if error <= tolerance:
        return Comparison(True, detail, error)
    where = _example(actual, expected, worst)
    return Comparison(False, f"{detail}, where {tolerance:g} is allowed; {where}", error)


def _scale(sizes: Array) -> float:
    """The largest size, passing over fillers unless the ordinary values reach up to them."""
    ordinary = float(sizes.max(initial=0, where=sizes < _FILLER))
    return ordinary if 0 < ordinary < _FILLER / 1000 else float(sizes.max())


def _example(actual: Array, expected: Array, position: int) -> str:
    index = [int(axis) for axis in np.unravel_index(position, expected.shape)]
    ours, theirs = (array.flat[position] for array in (actual, expected))
    form = ".7g" if is_float(expected.dtype) else ""
    return f"at {index} it is {ours:{form}}, not {theirs:{form}}"
