import numpy as np
import pytest

from onnc_wasm.tools.verify.compare import compare

NAN, INF = np.nan, np.inf


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (floats(10, 0.0009), floats(10, 0)),
        (floats(NAN, INF, -INF, 1), floats(NAN, INF, -INF, 1)),
        (floats(-1.00001e9, 1), floats(-1e9, 1)),
        (floats(2e9, 1e7, 10), floats(2e9, 1e7, 0)),
        (floats(1.005).astype("f2"), floats(1).astype("f2")),
        (np.array(["a"], object), np.array(["a"])),
        (floats(), floats()),
    ],
)
def test_what_agrees(actual, expected):
    assert compare(actual, expected).agrees


@pytest.mark.parametrize(
    ("actual", "expected", "detail"),
    [
        (floats(10, 0.002), floats(10, 0), "error 0.002, 2.0e-04 of the largest"),
        (floats(2e-20), floats(1e-20), "at [0] it is 2e-20, not 1e-20"),
        (floats(1e-3), floats(0), "it is 0.001, not 0"),
        (floats(-1e9, 2), floats(-1e9, 1), "at [1] it is 2, not 1"),
        (floats(INF, 2), floats(INF, 1), "at [1] it is 2, not 1"),
        (floats(1, NAN), floats(1, 2), "it is nan, not 2"),
        (floats(1, 2), floats(1, NAN), "it is 2, not nan"),
        (floats(INF), floats(-INF), "infinity differs"),
        (floats(1, 1), floats(1), "the shape is 2, not 1"),
        (floats(), floats(1), "the shape is 0, not 1"),
        (floats(1), np.array([1.0]), "the type is float32, not float64"),
        (np.array(2**60 + 1), np.array(2**60), "1 of 1 values differ"),
        (np.array([True]), np.array([False]), "it is True, not False"),
    ],
)
def test_what_does_not(actual, expected, detail):
    comparison = compare(actual, expected)
    assert not comparison.agrees
    assert detail in comparison.detail


def test_a_tolerance_of_ones_own_holds_for_integers_too():
    actual, expected = np.array([0, 200], np.uint8), np.array([1, 200], np.uint8)
    assert compare(actual, expected, 0.01).agrees
    assert not compare(actual, expected, 0.001).agrees
