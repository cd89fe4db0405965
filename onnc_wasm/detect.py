"""The public names of tools/detect."""

from onnc_wasm.tools.detect.decoder import Detection, Settings
from onnc_wasm.tools.detect.detector import Detector, default_model
from onnc_wasm.tools.detect.drawing import draw

__all__ = ["Detection", "Detector", "Settings", "default_model", "draw"]
