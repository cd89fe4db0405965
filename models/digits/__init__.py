"""A small trained model that is committed, so that a first run needs no download."""

from pathlib import Path

MODEL = Path(__file__).parent / "digits.onnx"
SAMPLE = Path(__file__).parent / "seven.npy"
