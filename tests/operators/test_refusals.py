"""What cannot be done is refused by node, operator and attribute."""

import numpy as np
import pytest

from tests.support.cases import Cases, floats, ints
from tests.support.refusals import refused

IMAGE, FILTERS = (1, 4, 6, 6), np.ones((2, 4, 3, 3), np.float32)

# The operator, its inputs (a tuple is the shape of one that is fed), its attributes, and a phrase.
MISTAKES = [
    ("Add", [(2, 3), (4,)], {}, "do not broadcast"),
    ("Add", [(2,), ints(1, 2)], {}, "float and int64"),
    ("Add", [(2,), (2,)], {"broadcast": 1}, "'broadcast' at opset 22"),
    ("Add", [(2,)], {}, "1 input"),
    ("LeakyRelu", [ints(1)], {}, "cannot be int64"),
    ("LeakyRelu", [(2,)], {"alpha": 1}, "'alpha' must be float"),
    ("Gelu", [(2,)], {"approximate": "roughly"}, "approximate"),
    ("Div", [ints(1), ints(0)], {}, "divided by zero"),
    ("Mod", [ints(1), ints(1)], {"fmod": 2}, "'fmod'"),
    ("BitShift", [np.uint8(1), np.uint8(1)], {"direction": "UP"}, "'direction'"),
    ("Cast", [(2,)], {"to": 8}, "not supported"),
    ("Cast", [(2,)], {"to": 999}, "999"),
    ("Softmax", [(2, 3)], {"axis": 2}, "axis 2"),
    ("Dropout", [(2,), np.float32(1), np.True_], {}, "'ratio'"),
    ("RandomNormalLike", [ints(1)], {}, "'dtype'"),
    ("RandomUniform", [], {"shape": [-2]}, "negative"),
    ("Multinomial", [(2,)], {}, "batch by classes"),
    ("Multinomial", [(2, 3)], {"dtype": 1}, "'dtype'"),
    ("Multinomial", [(2, 3)], {"sample_size": 0}, "'sample_size'"),
    ("Reshape", [(2, 3), ints(4, -1)], {}, "cannot become"),
    ("Reshape", [(2, 3), ints(-1, -1)], {}, "cannot become"),
    ("Transpose", [(2, 3)], {"perm": [0, 0]}, "permutation"),
    ("Concat", [(2, 3), (2, 4)], {"axis": 0}, "cannot be joined"),
    ("Concat", [(2,)], {}, "'axis' is missing"),
    ("Squeeze", [(2, 3), ints(0)], {}, "not of size 1"),
    ("Unsqueeze", [(2,), ints(0, 0)], {}, "repeat"),
    ("Expand", [(2,), ints(3)], {}, "do not broadcast"),
    ("Tile", [(2,), ints(-1)], {}, "'repeats'"),
    ("Slice", [(4,), ints(0), ints(2), ints(0), ints(0)], {}, "step"),
    ("Slice", [(4, 4), ints(0, 0), ints(2, 2), ints(0, -2)], {}, "repeat"),
    ("Split", [(5,), ints(4)], {}, "cannot be split"),
    ("Pad", [(4,), ints(1, 1)], {"mode": "mirror"}, "'mode'"),
    ("Pad", [(4,), ints(-3, -3)], {}, "'pads'"),
    ("DepthToSpace", [IMAGE], {"blocksize": 3}, "cannot become"),
    ("DepthToSpace", [IMAGE], {"blocksize": 0}, "'blocksize'"),
    ("Gather", [(4,), ints(0, 4)], {}, "index 4"),
    ("GatherND", [(4,), ints(0, 0)], {}, "do not fit"),
    ("GatherElements", [(2, 2), np.zeros((1, 3), np.int64)], {}, "do not fit"),
    ("ScatterND", [(4,), ints(0), ()], {"reduction": "xor"}, "'reduction'"),
    ("ConstantOfShape", [ints(-1)], {}, "negative"),
    ("Range", [*ints(0, 5, 0)], {}, "'delta'"),
    ("Range", [*ints(0, 2**40, 1)], {}, "too many"),
    ("OneHot", [ints(0), np.int64(0), floats(0, 1)], {}, "'depth'"),
    ("ReduceSum", [(2,)], {"keepdims": 2}, "'keepdims' must be 0 or 1"),
    ("ArgMax", [(0,)], {}, "empty"),
    ("MatMul", [(2, 3), (4, 5)], {}, "cannot be multiplied"),
    ("Gemm", [(2, 3), (3, 4), (3,)], {}, "does not broadcast"),
    ("Det", [(2, 3)], {}, "square"),
    ("Einsum", [(2, 3)], {"equation": "ijk"}, "'equation'"),
    ("Einsum", [(2, 3)], {"equation": "ij->k"}, "'equation'"),
    ("Einsum", [(2, 3)], {"equation": "ii"}, "differ in size"),
    ("Conv", [IMAGE, FILTERS], {"group": 2}, "group"),
    ("Conv", [IMAGE, FILTERS], {"kernel_shape": [2, 2]}, "'kernel_shape'"),
    ("Conv", [IMAGE, FILTERS], {"strides": [0, 1]}, "'strides'"),
    ("Conv", [IMAGE, FILTERS], {"auto_pad": "SAME"}, "'auto_pad'"),
    ("Conv", [IMAGE, FILTERS], {"dilations": [3, 3]}, "does not fit"),
    ("ConvTranspose", [IMAGE, FILTERS], {}, "do not fit"),
    ("ConvTranspose", [(1, 2, 3, 3), FILTERS], {"pads": [3, 3, 3, 3]}, "'pads'"),
    ("MaxPool", [IMAGE], {"kernel_shape": [2]}, "'kernel_shape'"),
    ("AveragePool", [IMAGE], {"kernel_shape": [2, 2], "pads": [-1, 0, 0, 0]}, "'pads'"),
    ("LpPool", [IMAGE], {"kernel_shape": [2, 2], "p": 0}, "'p'"),
    ("LRN", [IMAGE], {"size": 0}, "'size'"),
    ("LpNormalization", [IMAGE], {"p": 3}, "'p'"),
    ("GroupNormalization", [IMAGE, (4,), (4,)], {"num_groups": 3}, "do not divide"),
    ("Resize", [IMAGE], {}, "'scales' or 'sizes'"),
    ("Resize", [IMAGE, None, floats(1, 1, 0, 2)], {}, "'scales'"),
    ("Resize", [IMAGE, None, floats(1, 1, 2, 2)], {"mode": "area"}, "'mode'"),
    ("Resize", [IMAGE, None, floats(1, 1, 2, 2)], {"nearest_mode": "up"}, "'nearest_mode'"),
    ("GridSample", [IMAGE, (1, 2, 2, 2)], {"padding_mode": "wrap"}, "'padding_mode'"),
    ("GridSample", [IMAGE, (1, 2, 2, 3)], {}, "does not fit"),
    ("RoiAlign", [IMAGE, (1, 5), ints(0)], {}, "'rois'"),
    ("DFT", [(1, 8, 3)], {}, "last axis"),
    ("DFT", [(1, 8, 2)], {"onesided": 1}, "'onesided'"),
    ("STFT", [(1, 8, 1), np.int64(2), (9,)], {}, "longer than the signal"),
    ("NegativeLogLikelihoodLoss", [(1, 3), ints(0)], {"reduction": "most"}, "'reduction'"),
    ("ImageDecoder", [np.zeros(2, np.uint8)], {}, "not supported"),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes", "phrase"), MISTAKES)
def test_a_mistake_is_named(operator, inputs, attributes, phrase):
    g = Cases(22)
    operands = [g.input(*value) if isinstance(value, tuple) else value for value in inputs]
    g.refuses(g.node(operator, *operands, **attributes), phrase)


def test_axes_that_come_from_an_input_name_the_flag():
    g = Cases()
    x, axes = g.input(2, 3), g.input(value=ints(1))
    g.refuses(g.Unsqueeze(x, axes), f"--const {axes}=VALUE")


def test_unsupported_operators_are_listed_at_once():
    g = Cases(22)
    x = g.ImageDecoder(g.Frobnicate(g.Frobnicate(g.input(2))))
    with refused("ImageDecoder at opset 22", "Frobnicate at opset 22", "and 1 more"):
        g.run(x)
