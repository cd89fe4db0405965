"""The lowerings of ONNX's operators, a file for each family. Importing them registers them."""

from onnc_wasm.lower.ops import (
    activations,
    arithmetic,
    constants,
    convolution,
    linear,
    normalization,
    padding,
    pooling,
    reduction,
    shapes,
)

__all__ = [
    "activations",
    "arithmetic",
    "constants",
    "convolution",
    "linear",
    "normalization",
    "padding",
    "pooling",
    "reduction",
    "shapes",
]
