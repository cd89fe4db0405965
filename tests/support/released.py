"""The builds that the released commit made, each with inputs and onnxruntime's outputs."""

from pathlib import Path

import numpy as np

from tests.support.graphs import assert_close

RELEASE = Path(__file__).resolve().parents[1] / "released" / "8417fa1"


def build(name: str) -> Path:
    return RELEASE / name / "bin"


def inputs(name: str) -> dict[str, np.ndarray]:
    with np.load(RELEASE / name / "inputs.npz") as arrays:
        return dict(arrays)


def assert_right(name: str, outputs: dict[str, np.ndarray]) -> None:
    with np.load(RELEASE / name / "outputs.npz") as expected:
        assert list(outputs) == list(expected)
        assert_close(outputs.values(), expected.values())


def assert_right_bytes(name: str, result: Path) -> None:
    """For a command's result: the outputs' bytes, one after another."""
    with np.load(RELEASE / name / "outputs.npz") as expected:
        layout = [(key, array.dtype, array.shape) for key, array in expected.items()]
    (record,) = np.frombuffer(result.read_bytes(), layout)
    assert_right(name, {key: record[key] for key, _, _ in layout})
