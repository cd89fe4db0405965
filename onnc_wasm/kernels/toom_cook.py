"""Winograd's method along one axis in whole numbers, as the tables of int8/winograd1d.h.

    y = At [(G g) . (Bt d)]

G and At evaluate polynomials at some points, and the rows of Bt are the Lagrange polynomials of
those. Their denominators go to At: the odd part as its inverse modulo 2^32, and the even part by
making every result 2^shift times too large.

A longer kernel is cut into segments as long as a tile. Those are a convolution over the tiles, to
which the method applies again: eleven taps then take 35 multiplications for 12 outputs, not 132.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from onnc_wasm.artifact.variants import CACHE_LINE, Target
from onnc_wasm.ir.call import Argument
from onnc_wasm.ir.dtypes import INT32, INT64, UINT32, Array
from onnc_wasm.ir.view import View

# As numerators and denominators. Any more, and a transformed byte would not fit 16 bits.
POINTS = ((1, 0), (0, 1), (1, 1), (-1, 1), (2, 1), (-2, 1), (1, 2), (-1, 2))
RUN_VECTORS = 8

# The offset of a result, and those of its terms with their factors.
Row = tuple[int, Iterable[tuple[int, int]]]


@dataclass(frozen=True)
class Level:
    """F(tile, taps)."""

    tile: int
    taps: int

    @property
    def points(self) -> int:
        return self.tile + self.taps - 1

    @property
    def filters(self) -> Array:
        """G."""
        return self._powers(self.taps)

    @functools.cached_property
    def inputs(self) -> Array:
        """Bt."""
        factors = [np.array([-a, b], INT64) for a, b in POINTS[: self.points]]
        others = (factors[:i] + factors[i + 1 :] for i in range(self.points))
        return np.array([functools.reduce(np.convolve, each, np.ones(1, INT64)) for each in others])

    @property
    def shift(self) -> int:
        return max((each & -each).bit_length() - 1 for each in self._denominators)

    @property
    def outputs(self) -> Array:
        """At."""
        evens = [math.gcd(each, 1 << self.shift) for each in self._denominators]
        factors = [
            pow(each // even, -1, 1 << 32) * ((1 << self.shift) // even)
            for each, even in zip(self._denominators, evens, strict=True)
        ]
        return np.array(self._powers(self.tile).T * factors, INT64)

    @property
    def _denominators(self) -> list[int]:
        return list(map(int, (self.inputs * self._powers(self.points)).sum(axis=1)))

    def _powers(self, count: int) -> Array:
        rows = [[a**k * b ** (count - 1 - k) for k in range(count)] for a, b in POINTS]
        return np.array(rows[: self.points], INT64)


@dataclass(frozen=True)
class Algorithm:
    """`outer` runs over the tiles of `inner`. F(1, 1) does nothing."""

    inner: Level
    outer: Level

    @property
    def tile(self) -> int:
        return self.inner.tile * self.outer.tile

    @property
    def points(self) -> int:
        return self.inner.points * self.outer.points

    @property
    def shift(self) -> int:
        return self.inner.shift + self.outer.shift

    @functools.cached_property
    def fits_16_bits(self) -> bool:
        """Less its zero point, a byte lies in some range of 255 that has 0 in it."""
        levels = self.outer, self.inner
        matrices = np.kron(*(x.inputs for x in levels)), np.kron(*(x.filters for x in levels))
        reach = max(np.maximum(sign * m, 0).sum(axis=1).max() for m in matrices for sign in (1, -1))
        return bool(255 * reach < 1 << 15)

    @functools.cached_property
    def terms(self) -> tuple[int, int]:
        """In a tile's transforms, for each input and for each output channel."""
        inner, outer, count = self.inner, self.outer, np.count_nonzero
        return (
            int(outer.tile * count(inner.inputs) + inner.points * count(outer.inputs)),
            int(outer.tile * count(inner.outputs) + inner.points * count(outer.outputs)),
        )


@functools.cache
def algorithms(taps: int) -> list[Algorithm]:
    """Every way to take a kernel of this length without overflow."""
    most = len(POINTS)
    single = (Algorithm(Level(tile, taps), Level(1, 1)) for tile in range(2, most - taps + 2))
    nested = (
        Algorithm(Level(tile, tile), Level(outer, segments))
        for tile in range(2, min((most + 1) // 2 + 1, taps))
        for segments in [-(-taps // tile)]
        for outer in range(2, most - segments + 2)
    )
    return [algorithm for algorithm in (*single, *nested) if algorithm.fits_16_bits]


def filter_table(algorithm: Algorithm, taps: int, inputs: int, target: Target) -> View:
    """From one pair of inputs of each tap, to the same pair of each point's panel."""
    pair = 4 * target.vector_bytes
    matrix = np.kron(algorithm.outer.filters, algorithm.inner.filters)[:, :taps]
    places = range(0, algorithm.points * pair * inputs // 2, pair * inputs // 2)
    return _table(_rows(places, matrix, range(0, taps * pair, pair)), bits=16)


def block_tables(
    algorithm: Algorithm, tiles: int, inputs: int, target: Target
) -> tuple[dict[str, Argument], int]:
    """The transforms and planes for blocks of so many tiles, and the scratch that they take."""
    inner, outer, row = algorithm.inner, algorithm.outer, 2 * inputs
    reach = (outer.points - 1) * inner.tile + inner.points
    extra_rows, run = (reach - 1) // algorithm.tile, RUN_VECTORS * target.vector_bytes
    # The gap keeps planes from sharing one set of the cache.
    narrow, wide = (
        size + -size % run + CACHE_LINE
        for size in ((tiles + extra_rows) * row, tiles * 4 * target.vector_bytes)
    )
    end = 0

    def planes(size: int, *shape: int) -> Array:
        nonlocal end
        start, end = end, end + size * math.prod(shape)
        return np.arange(start, end, size).reshape(shape)

    def continued(first: Array, count: int) -> Array:
        """After the last of these planes come the same ones again, a row further on."""
        return np.array([first[i % len(first)] + i // len(first) * row for i in range(count)])

    pixels = continued(planes(narrow, algorithm.tile), reach)
    halfway = continued(planes(narrow, outer.tile, inner.points), outer.points)
    evaluated = planes(narrow, outer.points, inner.points)
    products = planes(wide, outer.points, inner.points)
    back, sums = planes(wide, outer.tile, inner.points), planes(wide, outer.tile, inner.tile)
    windows = (pixels[slot * inner.tile :][: inner.points] for slot in range(outer.tile))
    interpolation = itertools.chain(
        _each(back.T, outer.outputs, products.T), _each(sums, inner.outputs, back)
    )
    arguments: dict[str, Argument] = {
        "evaluate_inner": _table(_each(halfway[: outer.tile], inner.inputs, windows), bits=16),
        "evaluate_outer": _table(_each(evaluated.T, outer.inputs, halfway.T), bits=16),
        "interpolate": _table(interpolation, bits=32),
        "tile": algorithm.tile,
        "reach": reach,
        "points": algorithm.points,
        "shift": algorithm.shift,
        "block_tiles": tiles,
        "input_plane": narrow,
        "product_plane": wide,
        "inputs": int(evaluated[0, 0]),
        "products": int(products[0, 0]),
        "sums": int(sums[0, 0]),
    }
    return arguments, end


def _rows(results: Iterable[int], matrix: Array, sources: Iterable[int]) -> Iterator[Row]:
    return zip(results, (zip(sources, factors, strict=True) for factors in matrix), strict=True)


def _each(results: Array, matrix: Array, sources: Iterable[Array]) -> Iterator[Row]:
    for to, source in zip(results, sources, strict=True):
        yield from _rows(to, matrix, source)


def _table(rows: Iterable[Row], bits: int) -> View:
    words: list[int] = []
    for result, all_terms in rows:
        terms = [(offset, factor) for offset, factor in all_terms if factor] or [(0, 0)]
        words += [len(terms), result]
        for offset, factor in terms:
            words += [offset, factor % (1 << bits) * (0x10001 if bits == 16 else 1)]
    return View.of(np.array([*words, 0], UINT32).view(INT32))
