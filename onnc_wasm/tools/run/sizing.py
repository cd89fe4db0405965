"""Searches for seeded inputs that a model with open sizes accepts."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

import numpy as np

from onnc_wasm.artifact.manifest import Dimension, Manifest
from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array
from onnc_wasm.ir.primitives import Require
from onnc_wasm.tools.run.inputs import seeded_inputs

# How far a size moves to pass a check: a stack of strided convolutions can need thousands.
_MAX_MOVE = 4096
# What strides and windows most often ask for, where no check tells it beforehand.
_MULTIPLES = (32, 224, 256)

_Sizes: TypeAlias = dict[str, int]
_Result = TypeVar("_Result")


def candidates(
    manifest: Manifest,
    given: Mapping[str, Array],
    seed: int,
    run: int,
    checks: Sequence[Require] = (),
) -> Iterator[dict[str, Array]]:
    """Arrays for the inputs not in `given`, the most wanted first. Bounded builds get one set.

    Run 0 is at typical sizes, run 1 at the smallest above 0, and later ones lie between.
    """
    if not manifest.is_open:
        yield seeded_inputs(manifest, given, seed, run)
        return
    rng = np.random.default_rng([seed % 2**64, run])
    for chosen in _size_sets(manifest, given, rng, run, checks):
        sized = at_sizes(manifest, chosen)
        plain = seeded_inputs(sized, given, seed, run)
        if counts := _counts(plain, rng):
            yield plain | counts
        yield plain
        if not plain:
            return
        if run % 2:  # A float that scales a size may not be negative.
            yield seeded_inputs(sized, given, seed, run + 1)


def first_accepted(
    tries: Iterable[dict[str, Array]],
    attempt: Callable[[dict[str, Array]], _Result],
    advice: str = "",
) -> _Result:
    """The first result that is no refusal. If there is none, the first refusal tells why."""
    refusals = []
    for inputs in tries:
        try:
            return attempt(inputs)
        except Error as error:
            refusals.append(error)
    if len(set(map(str, refusals))) == 1 or not advice:
        raise refusals[0]
    raise Error(
        f"{refusals[0]}\nNone of {len(refusals)} sets of seeded inputs did better: {advice}"
    )


def at_sizes(manifest: Manifest, chosen: Mapping[str, int]) -> Manifest:
    """As if those sizes were fixed."""
    dimensions = (
        replace(size, low=chosen[size.name], high=chosen[size.name], typical=None)
        if size.name in chosen
        else size
        for size in manifest.dimensions
    )
    return replace(manifest, dimensions=tuple(dimensions))


def _counts(inputs: Mapping[str, Array], rng: np.random.Generator) -> dict[str, Array]:
    """A list of wide integers often holds lengths or a shape, where 0 and 1 test little."""
    counts = {}
    for name, array in inputs.items():
        if array.ndim <= 1 and array.dtype in (np.int32, np.int64):
            counts[name] = rng.integers(2, 7, array.shape).astype(array.dtype)
            # As long as an image's shape, it may be one to resize that to, with the same channels.
            for image in (other for other in inputs.values() if other.ndim == array.size > 2):
                counts[name][:2] = image.shape[:2]
    return counts


def _size_sets(
    manifest: Manifest,
    given: Mapping[str, Array],
    rng: np.random.Generator,
    run: int,
    checks: Sequence[Require],
) -> Iterator[_Sizes]:
    named = {axis for port in manifest.inputs for axis in port.shape}
    settled = {size.name: size.low for size in manifest.dimensions if size.low == size.high}
    settled |= {size.name: size.low for size in manifest.state_sizes if not size.like}
    for port in (port for port in manifest.inputs if port.name in given):
        axes = zip(port.shape, given[port.name].shape, strict=True)
        settled |= {axis: size for axis, size in axes if isinstance(axis, str)}
    free = [size for size in manifest.dimensions if size.name in named - settled.keys()]

    def completed(choose: Callable[[Dimension], int]) -> _Sizes:
        by_family = {
            d.like or d.name: settled[d.name] for d in manifest.dimensions if d.name in settled
        }
        chosen = {d.name: by_family.setdefault(d.like or d.name, choose(d)) for d in free}
        return _passing(settled | chosen, free, checks)

    def rounded(start: _Sizes, multiple: int) -> _Sizes:
        """A batch stays as it is."""
        return completed(
            lambda d: start[d.name] + -start[d.name] % (multiple if (d.typical or 1) > 1 else 1)
        )

    wanted = completed(lambda size: _drawn(size, rng, run))
    typical = completed(lambda size: size.typical or size.high)
    sets = [wanted, rounded(wanted, _MULTIPLES[0]), typical]
    sets += (rounded(typical, multiple) for multiple in _MULTIPLES)
    return map(dict, dict.fromkeys(tuple(each.items()) for each in sets))


def _drawn(size: Dimension, rng: np.random.Generator, run: int) -> int:
    if run < 2:
        return (size.typical or size.high, min(max(size.low, 1), size.high))[run]
    if size.typical is None:
        return int(rng.integers(size.low, size.high + 1))
    return max(size.low, int(rng.integers(max(size.typical // 4, 2), max(size.typical, 4))))


def _passing(start: _Sizes, free: Sequence[Dimension], checks: Sequence[Require]) -> _Sizes:
    """Mends each check that fails by the least move that breaks no earlier one."""
    values = start
    passed: list[Require] = []
    for check in checks:
        if not check.holds(values):
            moves = _moves(values, free, {symbol.name for symbol in check.symbols})
            mended = (move for move in moves if all(c.holds(move) for c in (check, *passed)))
            values = next(mended, values)
        if check.holds(values):
            passed.append(check)
    return values


def _moves(values: _Sizes, free: Sequence[Dimension], names: set[str]) -> Iterator[_Sizes]:
    """Sizes of one name move together, and only failing that, apart. A batch moves last."""
    movable = [size for size in free if size.name in names]
    families = [[d for d in free if (d.like or d.name) == (s.like or s.name)] for s in movable]
    alone = [[size] for size, family in zip(movable, families, strict=True) if len(family) > 1]
    batches = [family for family in families if family[0].typical == 1]
    for groups in ([family for family in families if family not in batches], batches, alone):
        for distance, sign, group in itertools.product(range(1, _MAX_MOVE), (1, -1), groups):
            size = values[group[0].name] + sign * distance
            if all(max(each.low, 1) <= size <= each.high for each in group):
                yield values | {each.name: size for each in group}
