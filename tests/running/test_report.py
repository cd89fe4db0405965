import numpy as np

from onnc_wasm.tools.run.report import report
from tests.support.refusals import refused

LABELS = ["cat", "dog", "eel"]


def test_classes_are_ranked_for_each_item():
    scores = np.array([[0.1, 0.7, 0.2], [0.5, 0.1, 0.4]], np.float32).reshape(2, 3, 1, 1)
    assert report({"y": scores}, LABELS, top=2).splitlines() == [
        "y: float32 2x3x1x1",
        "  item 0",
        "     0.7000  dog (1)",
        "     0.2000  eel (2)",
        "  item 1",
        "     0.5000  cat (0)",
        "     0.4000  eel (2)",
    ]


def test_a_class_index_is_named():
    assert report({"y": np.array([2])}, LABELS) == "y: int64 1\n  eel"


def test_labels_that_fit_no_output_are_refused():
    with refused("3 labels", "'y' is 1x4"):
        report({"y": np.zeros((1, 4))}, LABELS)


def test_a_large_output_is_summarised_and_a_small_one_shown():
    large = np.arange(20.0).reshape(1, 4, 5)
    large[0, 0, 0] = np.nan
    outputs = {"large": large, "flag": np.array(True), "none": np.zeros((0, 4)), "row": large[:, 1]}
    assert report(outputs).splitlines() == [
        "large: float64 1x4x5",
        "  nan 1 2 3 4 5 6 7 ...",
        "  min 1, mean 10, max 19; 1 values are NaN or infinite",
        "flag: bool scalar",
        "  True",
        "none: float64 0x4",
        "row: float64 1x5",
        "  5 6 7 8 9",
        "  largest at index 4",
    ]
