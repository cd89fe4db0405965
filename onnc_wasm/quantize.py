"""The public names of tools/quantize."""

from onnc_wasm.tools.quantize.blocks import quantize_weights
from onnc_wasm.tools.quantize.losses import QuantizationReport as Report
from onnc_wasm.tools.quantize.quantizer import quantize

__all__ = ["Report", "quantize", "quantize_weights"]
