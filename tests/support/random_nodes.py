"""The moves that grow a random graph.

Only inputs decide conditions and indices, so a difference in rounding stays a small one.
"""

import math
import operator

import numpy as np

from tests.support.random_values import ONE, RUNS, Extent, Value

MOVES = {}
F32 = np.float32


def move(weight):
    def register(function):
        MOVES[function] = weight
        return function

    return register


@move(8)
def activation(b, x):
    if b.chance(0.2):
        low, high = (F32(b.normal()) if b.chance(0.8) else None for _ in range(2))
        return b.node("Clip", x.shape, x, low, high)
    names = ["Relu"] * 4 + ["Sigmoid", "Tanh", "Neg", "Abs", "LeakyRelu", "HardSwish", "Erf"]
    return b.node(b.pick(names), x.shape, x)


def partner(b, x):
    """Something that broadcasts to the shape of `x`."""

    def fits(other):
        pairs = zip(reversed(other.shape), reversed(x.shape), strict=False)
        return other.rank <= x.rank and all(a in (ONE, n) for a, n in pairs)

    if b.chance(0.5):
        return b.pick([value for value in b.values if fits(value)] or [x])
    kept = b.pick([{1}, {x.rank - 1}, set(), set(range(x.rank)), {b.between(0, x.rank)}])
    shape = [extent if axis in kept else ONE for axis, extent in enumerate(x.shape)]
    if b.chance(0.3) and b.can_declare(shape):
        return b.input(shape)
    return b.normal(*(extent.fixed or 1 for extent in shape))


@move(12)
def arithmetic(b, x):
    other = partner(b, x)
    if isinstance(other, np.ndarray) and b.chance(0.15):
        return b.node("Div", x.shape, x, np.asarray(other + np.copysign(F32(0.5), other)))
    name = b.pick(["Add", "Add", "Add", "Mul", "Mul", "Sub", "Max", "Min"])
    return b.node(name, x.shape, *b.shuffled([x, other]))


@move(2)
def diamond(b, x):
    other = b.pick([x, activation(b, x), arithmetic(b, x)])
    return b.node(b.pick(["Add", "Mul", "Sub"]), x.shape, activation(b, x), other)


@move(1)
def select(b, x):
    length = x.shape[-1].fixed or 1
    mask = b.fed([b.normal(length) > 0 for _ in range(RUNS)])
    return b.node("Where", x.shape, mask, x, partner(b, x))


@move(1)
def through_float64(b, x):
    wide = b.raw("Cast", x, to=11)
    return b.node("Cast", x.shape, b.raw("Add", wide, b.raw("Abs", wide)), to=1)


@move(3)
def batch_norm(b, x):
    if x.rank < 2 or not (count := x.shape[1].fixed):
        return None
    scale, shift, mean = b.normal(3, count)
    return b.node("BatchNormalization", x.shape, x, scale, shift, mean, b.normal(count) ** 2 + 0.5)


def window(b, x, dilates):
    """Attributes under which the window fits in every run, and the output's spatial shape."""
    side, stride = b.pick([1, 1, 2, 3, 3, 3, 5]), b.pick([1, 1, 1, 2])
    dilation = 2 if dilates and b.chance(0.1) else 1
    kernel, before, after, space = [], [], [], []
    for extent in x.shape[2:]:
        size = side if b.chance(0.9) else b.between(1, 3)
        lead, trail = [size // 2] * 2 if b.chance(0.7) else [b.between(0, size - 1) for _ in "ab"]
        if min(extent) + lead + trail < (size - 1) * dilation + 1:
            size, lead, trail = 1, 0, 0
        spare = lead + trail - (size - 1) * dilation - 1
        kernel, before, after = [*kernel, size], [*before, lead], [*after, trail]
        space.append(Extent([(n + spare) // stride + 1 for n in extent]))
    attributes = {"kernel_shape": kernel, "pads": before + after, "strides": [stride] * len(space)}
    return attributes | ({"dilations": [dilation] * len(space)} if dilates else {}), space


def with_epilogue(b, y):
    for _ in range(b.pick([0, 1, 1, 2, 3])):
        y = b.pick([batch_norm, arithmetic, arithmetic, activation, diamond])(b, y) or y
    return y


def with_prologue(b, x):
    if b.chance(0.7):
        return x
    x = batch_norm(b, x) if b.chance(0.5) and x.rank > 1 and x.shape[1].fixed else arithmetic(b, x)
    return b.node("Relu", x.shape, x) if b.chance(0.7) else x


@move(14)
def convolution(b, x):
    if not 3 <= x.rank <= 5 or not (channels := x.shape[1].fixed) or channels > 64:
        return None
    groups = b.pick([1, 1, 1, channels, math.gcd(channels, b.pick([2, 3, 4]))])
    each = b.pick(
        [1, 1, 2] if groups == channels > 1 else [1, 4, 5, 8, 16, *[channels // groups] * 3]
    )
    attributes, space = window(b, x, dilates=True)
    patch = (channels // groups, *attributes["kernel_shape"])
    weights = b.normal(groups * each, *patch, scale=math.prod(patch) ** -0.5)
    if b.chance(0.1):
        weights = b.fed([weights] * RUNS)
    inputs = [with_prologue(b, x), weights, b.normal(groups * each) if b.chance(0.6) else None]
    shape = (x.shape[0], Extent(groups * each), *space)
    return with_epilogue(b, b.node("Conv", shape, *inputs, group=groups, **attributes))


@move(4)
def residual_block(b, x):
    """Wide enough for Winograd's method."""
    if x.rank != 4 or not x.shape[1].fixed or x.shape[1].fixed > 64:
        return None
    width = b.pick([16, 24, 32])
    shape = x.resized(1, Extent(width))

    def layer(source, side):
        inputs = source.shape[1].fixed
        weights = b.normal(width, inputs, side, side, scale=inputs**-0.5 / side)
        return b.node("Conv", shape, source, weights, b.normal(width), pads=[side // 2] * 4)

    skip = activation(b, layer(x, 1))
    inner = layer(with_prologue(b, skip), b.pick([1, 3, 3, 3, 5]))
    return with_epilogue(b, b.node("Add", shape, *b.shuffled([inner, skip])))


@move(2)
def padded_convolution(b, x):
    """As Keras spells it."""
    if x.rank < 3:
        return None
    amounts = np.array([[0, 0, *(b.between(0, 2) for _ in x.shape[2:])] for _ in range(2)])
    shape = [Extent((n + total).tolist()) for n, total in zip(x.shape, amounts.sum(0), strict=True)]
    return convolution(b, b.node("Pad", shape, x, amounts.ravel()))


@move(1)
def folded_convolution(b, x):
    """A series padded to whole periods and laid out in rows, as in TimesNet."""
    if x.rank != 3 or not (length := x.shape[2].fixed) or not (channels := x.shape[1].fixed):
        return None
    period, lead = b.between(2, 5), b.pick([0, 0, 1, 3])
    rows = -(-(lead + length) // period) + b.between(0, 1)
    padded = b.raw("Pad", x, np.array([0, 0, lead, 0, 0, rows * period - lead - length]))
    shape = (*x.shape[:2], Extent(rows), Extent(period))
    return convolution(b, b.node("Reshape", shape, padded, np.array([0, channels, rows, period])))


@move(1)
def transposed_convolution(b, x):
    if x.rank not in (3, 4) or not (channels := x.shape[1].fixed):
        return None
    side, stride, filters = b.between(1, 3), b.between(1, 2), b.pick([1, 4, 6])
    weights = b.normal(channels, filters, *[side] * (x.rank - 2), scale=channels**-0.5)
    space = [extent.map(lambda n: (n - 1) * stride + side) for extent in x.shape[2:]]
    shape, strides = (x.shape[0], Extent(filters), *space), [stride] * (x.rank - 2)
    return with_epilogue(b, b.node("ConvTranspose", shape, x, weights, strides=strides))


@move(4)
def pooling(b, x):
    # No window fits an empty axis, though onnxruntime lets that pass in an empty batch.
    if not 3 <= x.rank <= 5 or any(0 in extent for extent in x.shape[2:]):
        return None
    if (channels := x.shape[1].fixed) and b.chance(0.3):
        weights = b.normal(8, channels, *[1] * (x.rank - 2), scale=channels**-0.5)
        x = b.node("Conv", x.resized(1, Extent(8)), x, weights, b.normal(8))
    attributes, space = window(b, x, dilates=False)
    name = b.pick(["MaxPool", "AveragePool"])
    if name == "AveragePool":
        attributes["count_include_pad"] = b.between(0, 1)
    return b.node(name, (*x.shape[:2], *space), x, **attributes)


@move(8)
def product(b, x):
    if not (depth := x.shape[-1].fixed):
        return None
    columns = b.pick([1, 2, 4, 7, 16, 21, depth, depth if depth < 64 else 3])
    shape, x = x.resized(x.rank - 1, Extent(columns)), with_prologue(b, x)
    if x.rank == 2 and b.chance(0.5):
        weights = b.normal(columns, depth, scale=depth**-0.5)
        y = b.node("Gemm", shape, x, weights, b.normal(columns), transB=1, alpha=b.pick([1.0, 0.5]))
    else:
        batch = [x.shape[-3].fixed or 1] if x.rank > 2 and b.chance(0.3) else []
        y = b.node("MatMul", shape, x, b.normal(*batch, depth, columns, scale=depth**-0.5))
    return with_epilogue(b, y)


@move(5)
def attention(b, x):
    if x.rank < 2 or max(x.shape[-2]) > 40:
        return None
    swapped = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    keys = b.raw("Transpose", b.node("Tanh", x.shape, x), perm=swapped)
    shape = x.resized(x.rank - 1, x.shape[-2])
    scores = b.node("Mul", shape, b.raw("MatMul", x, keys), F32(1 / max(x.shape[-1])))
    if b.chance(0.3):
        return scores
    if b.chance(0.5):
        scores = arithmetic(b, scores)
    return with_epilogue(b, b.node("MatMul", x.shape, b.raw("Softmax", scores), x))


@move(3)
def reduction(b, x):
    axes = b.shuffled(range(x.rank))[: b.between(1, 2)]
    keeps = len(axes) == x.rank or b.chance(0.7)
    shape = [ONE if a in axes else n for a, n in enumerate(x.shape) if keeps or a not in axes]
    name = b.pick(["ReduceMean", "ReduceMax", "ReduceMin"])
    return b.node(name, shape, x, axes=axes, keepdims=int(keeps))


@move(4)
def normalisation(b, x):
    axis = b.pick([b.between(0, x.rank - 1), x.rank - 1])
    if (length := x.shape[-1].fixed) and b.chance(0.25):
        return b.node("LayerNormalization", x.shape, x, *b.normal(2, length), epsilon=0.1)
    if b.chance(0.5):
        return b.node(b.pick(["Softmax", "LogSoftmax"]), x.shape, x, axis=axis)
    centred = b.raw("Sub", x, b.raw("ReduceMean", x, axes=[axis]))
    variance = b.raw("ReduceMean", b.raw("Pow", centred, F32(2)), axes=[axis])
    return b.node("Div", x.shape, centred, b.raw("Sqrt", b.raw("Add", variance, F32(0.1))))


@move(5)
def transpose(b, x):
    order = b.shuffled(range(x.rank))
    return b.node("Transpose", [x.shape[axis] for axis in order], x, perm=order)


@move(5)
def reshape(b, x):
    """Joins two axes or parts one, with a shape worked out as exporters do."""
    axis = b.between(0, x.rank - 1)
    extent = x.shape[axis]
    if axis + 1 < x.rank and b.chance(0.5):
        end, new, wanted = axis + 2, [extent.map(operator.mul, x.shape[axis + 1])], [-1]
    elif x.rank < 5:
        factor = math.gcd(*extent, b.pick([2, 3, 4, 12]) if extent.fixed else 1)
        parts = [(Extent(factor), factor), (extent.map(lambda n: n // factor), -1)]
        end, (new, wanted) = axis + 1, zip(*b.shuffled(parts), strict=True)
    else:
        return None
    lead, trail = b.raw("Shape", x, end=axis), b.raw("Shape", x, start=end)
    shape = b.raw("Concat", lead, np.array(wanted), trail, axis=0)
    return b.node("Reshape", (*x.shape[:axis], *new, *x.shape[end:]), x, shape)


@move(4)
def cut(b, x):
    axis, step = b.between(0, x.rank - 1), b.pick([1, 1, 1, 2, -1, -2])
    start, end = b.pick([0, 0, 1, 2, -2, -3]), b.pick([2**62, 2**62, -1, 3, 5])
    if step < 0:
        start, end = b.pick([-1, 2**62, 3]), b.pick([-(2**62), 0])
    extent = x.shape[axis].map(lambda n: len(range(n)[start:end:step]))
    if min(extent) == 0 or (
        extent.fixed and not x.shape[axis].fixed and end in (3, 5) and start < 0
    ):
        return None
    return b.node("Slice", x.resized(axis, extent), x, [start], [end], [axis], [step])


@move(2)
def split(b, x):
    axis = b.between(0, x.rank - 1)
    if (size := x.shape[axis].fixed or 0) < 2:
        return None
    lengths = [first := b.pick([size // 2, b.between(1, size - 1)]), size - first]
    names = b.raw("Split", x, lengths, axis=axis, outputs=2)
    return [Value(name, x.resized(axis, Extent(n))) for name, n in zip(names, lengths, strict=True)]


@move(7)
def concat(b, x):
    axis = b.pick([b.between(0, x.rank - 1), min(1, x.rank - 1)])
    fitting = [
        value
        for value in (*b.values, activation(b, x), arithmetic(b, x), convolution(b, x) or x)
        if value.rank == x.rank and value.resized(axis, ONE) == x.resized(axis, ONE)
    ]
    parts = b.shuffled([x, *(b.pick(fitting) for _ in range(b.between(1, 2)))])
    extent = Extent(map(sum, zip(*(part.shape[axis] for part in parts), strict=True)))
    return b.node("Concat", x.resized(axis, extent), *parts, axis=axis)


@move(2)
def enlarge(b, x):
    axis = b.between(0, x.rank - 1)
    doubled = x.resized(axis, x.shape[axis].map(lambda n: 2 * n))
    factors = 1 + (np.arange(x.rank) == axis)
    if b.chance(0.3):
        return b.node("Resize", doubled, x, None, F32(factors))
    if x.shape[axis] == ONE:
        return b.node("Expand", doubled, x, factors)
    return b.node("Tile", doubled, x, factors)


@move(2)
def pad(b, x):
    axis, amounts = b.between(0, x.rank - 1), np.zeros((2, x.rank), np.int64)
    amounts[:, axis] = b.between(0, 2), b.between(0, 2)
    modes = ["constant", "edge"] + ["reflect"] * (min(x.shape[axis]) > 2)
    shape = x.resized(axis, x.shape[axis].map(lambda n: n + int(amounts.sum())))
    return b.node("Pad", shape, x, amounts.ravel(), F32(b.normal()), mode=b.pick(modes))


@move(2)
def gather(b, x):
    axis, count = b.between(0, x.rank - 1), b.between(1, 5)
    runs = [[b.between(-n, n - 1) for _ in range(count)] for n in x.shape[axis]]
    indices = b.fed(runs) if b.chance(0.5) else runs[int(np.argmin(x.shape[axis]))]
    return b.node("Gather", x.resized(axis, Extent(count)), x, indices, axis=axis)


@move(1)
def scatter(b, x):
    place = b.fed([[[b.between(0, n - 1)]] for n in x.shape[0]])
    row = b.raw("ReduceMax", activation(b, x), axes=[0])
    return b.node("ScatterND", x.shape, x, place, row, reduction=b.pick(["none", "add"]))


@move(1)
def accumulate(b, x):
    axis = b.between(0, x.rank - 1)
    sums = b.raw("CumSum", x, np.array(axis), reverse=b.between(0, 1), exclusive=b.between(0, 1))
    return b.node("Mul", x.shape, sums, F32(max(x.shape[axis]) ** -0.5))


@move(1)
def compress(b, x):
    axis = b.between(0, x.rank - 1)
    flags = [np.append(True, b.normal(max(x.shape[axis])) > 0) for _ in range(RUNS)]
    kept = b.raw("Tanh", b.raw("Compress", x, b.fed(flags), axis=axis))
    if not b.depth:
        b.dead_ends.append(kept)
    return b.node("ReduceMax", x.resized(axis, ONE), kept, axes=[axis])
