"""Seeded random graphs, rich in the patterns that the optimising passes rewrite.

`random_model(seeds)` holds one graph for each seed, side by side, and a few sets of inputs.
"""

from dataclasses import dataclass

import numpy as np
import onnx

from tests.support import random_control  # noqa: F401  It adds to MOVES.
from tests.support.graphs import Graph
from tests.support.random_nodes import MOVES
from tests.support.random_values import RUNS, Builder, Extent


@dataclass(frozen=True)
class RandomModel:
    model: onnx.ModelProto
    dims: dict[str, tuple[int, int]]  # For `build`.
    feeds: list[dict[str, np.ndarray]]
    seed_of: dict[str, int]  # By output.


def random_model(seeds):
    g, dims, feeds, seed_of = Graph(), {}, [{} for _ in range(RUNS)], {}
    for seed in seeds:
        builder = Builder(g, seed, MOVES, dims, feeds)
        seed_of |= dict.fromkeys(_random_graph(builder), seed)
    return RandomModel(g.model(*seed_of), dims, feeds, seed_of)


def _random_graph(b):
    varies = b.chance(0.5)

    def extent(*choices):
        size = b.pick(choices)
        return b.new_size(b.pick([1, 1, 2]), size + 2) if varies and b.chance(0.6) else Extent(size)

    channels = Extent(b.pick([1, 3, 4, 8, 8, 12, 16, 19, 32]))
    if b.chance(0.55):
        space = [extent(1, 2, 5, 6, 9, 12) for _ in range(b.pick([1, 2, 2, 2, 2, 3]))]
        shape = [extent(1, 1, 2), channels, *space]
    else:
        shape = [*(extent(1, 2, 3, 7, 13, 24) for _ in range(b.pick([0, 1, 1, 2, 2, 3]))), channels]
    b.values.append(b.input(shape))
    b.grow(b.between(3, 14))
    # Outputs that later nodes also read keep those from fusing or working in place.
    kept = [value for value in b.values if value.name not in b.read or b.chance(0.08)]
    return [b.g.Identity(name) for name in (*(value.name for value in kept), *b.dead_ends)]
