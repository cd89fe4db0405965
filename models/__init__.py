"""The models that tests and benchmarks use, each built or downloaded on first use."""

from models.catalogue import CONVOLUTIONAL, NAMES, ZOO, path

__all__ = ["CONVOLUTIONAL", "NAMES", "ZOO", "path"]
