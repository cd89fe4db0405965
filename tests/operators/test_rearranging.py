"""Shapes, slices, pads, gathers and scatters."""

import itertools

import numpy as np

from tests.support.cases import Cases, both_ways, combinations, floats, ints
from tests.support.graphs import Graph
from tests.support.refusals import refused

LEAST, MOST = -(2**63), 2**63 - 1


@both_ways
def test_slices_agree_with_numpy(varies):
    g = Cases(varies=varies)
    x = g.sized(2, 7)
    ends = [LEAST, -8, -7, -3, -1, 0, 2, 6, 7, MOST]
    for start, end in itertools.product([-7, -3, -1, 0, 2, 7, MOST], ends):
        step = int(g.random.choice([LEAST, -3, -1, -1, 1, 1, 2, MOST]))
        sliced = g.Slice(x, ints(start), ints(end), ints(-1), ints(step))
        g.expect(sliced, g.feeds[x][:, start:end:step])
    g.verify(0)


@both_ways
def test_shapes(varies):
    g = Cases(varies=varies)
    x, column = g.sized(2, 3, 5), g.sized(3, 1, axes=[0])
    g.add(g.Shape(x), g.Shape(x, start=-2), g.Shape(x, start=2, end=1), g.Size(x))
    g.add(g.Expand(column, g.Shape(x)), g.Expand(x, ints(4, 1, 1, 1)), g.Squeeze(column, ints(-1)))
    g.add(g.Tile(x, ints(2, 1, 3)), g.Tile(g.Transpose(x), ints(1, 2, 2)), g.Tile(x, g.Shape(x)))
    g.add(g.Flatten(x, axis=0), g.Flatten(x, axis=-1), g.Flatten(x, axis=3))
    g.add(g.Reshape(g.Transpose(x), ints(0, -1)), g.Unsqueeze(x, ints(-1, 1)))
    g.add(g.Split(x, axis=2, num_outputs=2, outputs=2), g.Split(x, ints(1, 0, 1), outputs=3))
    g.add(g.Concat(x, g.Neg(x), axis=-2), g.ConstantOfShape(g.Shape(x)))
    last, zero = g.Gather(g.Shape(x), np.int64(-1)), np.int64(0)
    g.add(g.Range(zero, last, np.int64(2)), g.Range(last, zero, np.int64(-3)))
    g.add(g.Range(last, zero, np.int64(1)), g.Range(*floats(1, 2.1, 0.25)))
    g.verify(0)


@both_ways
def test_blocks_of_space_and_depth(varies):
    g = Cases(varies=varies)
    x = g.sized(2, 8, 6, 4, axes=[0, 2, 3])
    channels_last = g.MaxPool(x, kernel_shape=[1, 1])
    for image in (x, channels_last):
        g.add(g.SpaceToDepth(image, blocksize=2))
        g.add(*(g.DepthToSpace(image, blocksize=2, mode=mode) for mode in ("DCR", "CRD")))
    g.verify(0)


@both_ways
def test_pads(varies):
    g = Cases(varies=varies)
    x = g.sized(3, 5)
    for mode in ("constant", "edge", "reflect", "wrap"):
        for before, after in ((0, 2), (4, 1), (11, 12)):
            padded = g.Pad(x, ints(before, after), None, ints(-1), mode=mode)
            g.expect(padded, np.pad(g.feeds[x], [(0, 0), (before, after)], mode))
    g.expect(g.Pad(x, ints(0, -6, 0, 3), np.float32(7)), np.full((3, 2), 7, np.float32))
    g.expect(g.Pad(x, ints(0, 3, 0, -7), np.float32(7)), np.full((3, 1), 7, np.float32))
    g.add(g.Pad(x, ints(1, -2, -1, 3), np.float32(7)), g.CenterCropPad(x, ints(6, 2)))
    g.verify(0)


@both_ways
def test_gathers(varies):
    g = Cases(varies=varies)
    x = g.sized(3, 4, 5)

    def indices(*shape, axes=()):
        return g.sized(value=g.random.integers(-3, 3, shape), axes=axes)

    for axis in (0, 1, -1):
        g.add(g.Gather(x, indices(2, 6, axes=[1]), axis=axis), g.Gather(x, indices(), axis=axis))
        g.add(g.Gather(x, np.int32(-1), axis=axis))
        g.add(g.GatherElements(x, indices(2, 3, 4), axis=axis))
    g.add(*(g.GatherND(x, indices(2, 6, depth, axes=[1])) for depth in (1, 2, 3)))
    g.add(g.GatherND(x, indices(3, 2, 1, axes=[0]), batch_dims=1))
    g.add(g.GatherND(x, indices(3, 4, 1, axes=[0, 1]), batch_dims=2))
    g.add(g.ReverseSequence(x, g.sized(value=ints(3, 1, 2, 3))))
    g.add(g.ReverseSequence(x, g.sized(value=ints(4, 1, 2)), batch_axis=0, time_axis=1))
    g.verify(0)


@both_ways
def test_scatters(varies):
    g = Cases(varies=varies)
    x = g.sized(3, 4, 5)
    for reduction in ("add", "mul", "min", "max"):
        places = g.input(value=g.random.integers(-3, 3, (2, 9, 4)))
        g.add(g.ScatterElements(x, places, g.input(2, 9, 4), axis=1, reduction=reduction))
        rows = g.sized(value=g.random.integers(-3, 3, (7, 2)), axes=[0])
        g.add(g.ScatterND(x, rows, g.sized(7, 5), reduction=reduction))
    g.add(g.ScatterND(x, ints(2, 0)[:, None], g.sized(2, 4, 5, axes=[1, 2])), g.Neg(x))
    g.verify()


@both_ways
def test_patterns(varies):
    g = Cases(varies=varies)
    x, matrix = g.sized(2, 3, 5), g.sized(4, 3)
    for attributes in combinations(upper=[0, 1]):
        g.add(g.Trilu(x, **attributes), g.Trilu(x, g.input(value=np.int64(-1)), **attributes))
    g.add(g.EyeLike(matrix), g.EyeLike(matrix, k=-1, dtype=7), g.EyeLike(matrix, k=9))
    indices = g.sized(value=np.array([[0, -1, 4], [2, -5, 3]]))
    g.add(*(g.OneHot(indices, np.int64(4), floats(2, 5), axis=axis) for axis in (0, 1, -1)))
    g.verify(0)


def test_an_index_out_of_range_ends_the_run():
    g = Cases()
    gathered = g.Gather(g.input(4), g.input(value=ints(1, 4)))
    with refused("index"):
        g.run(gathered)


@both_ways
def test_counting_ngrams(varies):
    g = Cases(varies=varies)
    tokens = g.sized(value=g.random.integers(0, 3, (2, 30)))
    pool = {
        "pool_int64s": [0, 2, 0, 1, 1, 1, 2, 0, 1],
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [0, 1, 2, 3, 4],
        "weights": [0.5, 2.0, 3.0, 4.0, 5.0],
        "max_gram_length": 3,
    }
    for mode, least, skips in (("TF", 1, 0), ("IDF", 2, 1), ("TFIDF", 1, 2)):
        lengths = {"min_gram_length": least, "max_skip_count": skips}
        g.add(g.TfIdfVectorizer(tokens, mode=mode, **lengths, **pool))
    g.verify()


def test_a_float_range_has_as_many_values_as_in_onnxruntime():
    g, random = Graph(), np.random.default_rng(0)
    ranges = [g.Range(*floats(0, 1, 0.04))]
    for step in random.choice([0.1, 0.04, 0.3, 0.7, 0.01, -0.1, -0.3], 60):
        start = round(random.uniform(-3, 3), 1)
        ranges.append(g.Range(*floats(start, start + step * random.integers(1, 40), step)))
    g.check(*ranges, tolerance=1e-4)


def test_so_has_one_that_ends_at_a_size():
    g = Graph()
    end = g.Cast(g.Size(g.input(3, declared=["n"])), to=1)
    ranges = [g.Range(np.float32(0), end, np.float32(step)) for step in (0.04, 0.1, 0.7)]
    g.check_each(ranges, [{"v0": g.normal(n)} for n in range(1, 9)], 1e-4, dims={"n": (1, 8)})
