"""Makes an int8 model in QDQ form from a float one, calibrated by running it."""

from onnc_wasm.quantize.quantizer import quantize
from onnc_wasm.quantize.report import Report

__all__ = ["Report", "quantize"]
