"""The public names of tools/quantize."""

from onnc_wasm.tools.quantize.quantizer import quantize
from onnc_wasm.tools.quantize.report import Report

__all__ = ["Report", "quantize"]
