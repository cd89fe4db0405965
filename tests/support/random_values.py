"""The bookkeeping of a random graph: its values, and their shapes in each run."""

import math
import random
from dataclasses import dataclass

import numpy as np

RUNS = 3  # With the least sizes, the greatest, and some between.
MAX_ELEMENTS = 30_000


class NeedsValues(Exception):
    """A move has met an empty axis that it can do nothing with."""


class Extent(tuple):
    """An axis's size in each run."""

    def __new__(cls, sizes):
        return super().__new__(cls, [sizes] * RUNS if isinstance(sizes, int) else sizes)

    @property
    def fixed(self):
        """The size, or None if it varies."""
        return self[0] if len(set(self)) == 1 else None

    def map(self, function, *others):
        return Extent(map(function, self, *others))


ONE = Extent(1)


@dataclass(frozen=True)
class Value:
    """A float32 tensor."""

    name: str
    shape: tuple[Extent, ...]

    @property
    def rank(self):
        return len(self.shape)

    @property
    def most_elements(self):
        return math.prod(map(max, self.shape))

    def resized(self, axis, extent):
        return (*self.shape[:axis], extent, *self.shape[axis + 1 :])


class Builder:
    """Adds nodes to `g`. A move takes this and a value, and gives new values or None."""

    def __init__(self, g, seed, moves, dims, feeds, is_open=False, smallest=1):
        self.is_open, self.smallest = is_open, smallest  # The least that a size may be.
        self.g, self.values, self.read = g, [], set()
        self.dead_ends = []  # Outputs whose shapes depend on the data.
        self.depth = 0  # Of branches and loops.
        self._random, self._numbers = random.Random(seed), np.random.default_rng(seed)
        self._moves, self._dims, self._feeds = moves, dims, feeds
        self._size_names = {}

    def chance(self, probability):
        return self._random.random() < probability

    def pick(self, choices):
        return self._random.choice(list(choices))

    def between(self, least, most):
        return self._random.randint(least, most)

    def shuffled(self, items):
        return self._random.sample(list(items), len(items))

    def normal(self, *shape, scale=1.0):
        return np.asarray(scale * self._numbers.standard_normal(shape), np.float32)

    def new_size(self, least, most):
        extent = Extent([least, most, self.between(least, most)])
        if extent not in self._size_names:
            self._size_names[extent] = name = f"size{len(self._dims)}"
            self._dims[name] = (0, None) if self.is_open else (least, most)
        return extent

    def any_name(self):
        """For an open size. One that is in use serves as well, since the two may differ."""
        if self._size_names and self.chance(0.5):
            return self.pick(self._size_names.values())
        self._dims[name := f"size{len(self._dims)}"] = (0, None)
        return name

    def can_declare(self, shape):
        return all(extent.fixed is not None or extent in self._size_names for extent in shape)

    def input(self, shape, named=False):
        """With `named`, its axes may be any sizes."""
        arrays = [self.normal(*(extent[run] for extent in shape)) for run in range(RUNS)]
        axes = [self.any_name() if named and n.fixed is None else n[0] for n in shape]
        axes = [self._size_names.get(n, axis) for n, axis in zip(shape, axes, strict=True)]
        return Value(self.fed(arrays, axes), tuple(shape))

    def fed(self, arrays, declared=None):
        """An input with one of `arrays` in each run."""
        name = self.g.input(value=arrays[0], declared=declared)
        for feeds, array in zip(self._feeds, arrays, strict=True):
            feeds[name] = np.asarray(array)
        return name

    def node(self, operator, shape, *inputs, **attributes):
        return Value(self.raw(operator, *inputs, **attributes), tuple(shape))

    def raw(self, operator, *inputs, **attributes):
        """A node whose outputs are only names."""
        self.read.update(x.name for x in inputs if isinstance(x, Value))
        names = (x.name if isinstance(x, Value) else x for x in inputs)
        return self.g.node(operator, *names, **attributes)

    def grow(self, count):
        """Chains are what fuses, so a move most often takes the newest value."""
        moves, weights = zip(*self._moves.items(), strict=True)
        while count > 0:
            x = self.values[-1] if self.chance(0.7) else self.pick(self.values)
            try:
                made = self._random.choices(moves, weights)[0](self, x)
            except (ValueError, ZeroDivisionError):
                if self.smallest:
                    raise
                raise NeedsValues from None
            made = made if isinstance(made, list) else [made] if made else []
            self.values += [value for value in made if value.most_elements <= MAX_ELEMENTS]
            count -= bool(made)
