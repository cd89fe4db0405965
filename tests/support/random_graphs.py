"""Seeded random graphs, rich in the patterns that the optimising passes rewrite.

`random_model(seeds)` holds one graph for each seed, side by side, and a few sets of inputs.
"""

import faulthandler
import multiprocessing
import sys
from dataclasses import dataclass

import numpy as np
import onnx
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from tests.support import random_control  # noqa: F401  It adds to MOVES.
from tests.support.graphs import Graph, reference
from tests.support.random_nodes import MOVES
from tests.support.random_sizes import OPEN_MOVES
from tests.support.random_values import RUNS, Builder, Extent, NeedsValues

ONNXRUNTIME_ERRORS = (errors.Fail, errors.InvalidArgument, errors.RuntimeException)


@dataclass(frozen=True)
class RandomModel:
    model: onnx.ModelProto
    dims: dict[str, tuple[int, int]]  # For `build`.
    feeds: list[dict[str, np.ndarray]]
    seed_of: dict[str, int]  # By output.


def random_model(seeds, is_open=False):
    smallest = [0 if is_open and _may_be_empty(seed) else 1 for seed in seeds]
    return _side_by_side(seeds, is_open, smallest)


def _may_be_empty(seed):
    """Half of the graphs try, and keep their empty tensors if onnxruntime takes them.

    Some make it divide by zero, which ends its process.
    """
    if seed % 2 == 0:
        return False
    trial = multiprocessing.get_context("fork").Process(target=_try_empty, args=[seed])
    trial.start()
    trial.join()
    return trial.exitcode == 0


def _try_empty(seed):
    faulthandler.disable()
    try:
        case = _side_by_side([seed], True, [0])
        for feeds in case.feeds:
            reference(case.model, feeds)
    except (NeedsValues, *ONNXRUNTIME_ERRORS):
        sys.exit(1)


def _side_by_side(seeds, is_open, smallest):
    g, dims, feeds, seed_of = Graph(), {}, [{} for _ in range(RUNS)], {}
    moves = MOVES | OPEN_MOVES if is_open else MOVES
    for seed, least in zip(seeds, smallest, strict=True):
        builder = Builder(g, seed, moves, dims, feeds, is_open, least)
        seed_of |= dict.fromkeys(_random_graph(builder), seed)
    model = g.model(*seed_of)
    used = {axis.dim_param for x in model.graph.input for axis in x.type.tensor_type.shape.dim}
    return RandomModel(model, {name: dims[name] for name in dims if name in used}, feeds, seed_of)


def _random_graph(b):
    varies = b.chance(0.5) or b.is_open

    def extent(*choices):
        size = b.pick(choices)
        return (
            b.new_size(b.pick([b.smallest, 1, 2]), size + 2)
            if varies and b.chance(0.6)
            else Extent(size)
        )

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
