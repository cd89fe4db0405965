"""Finds objects in photos with a compiled YOLO model."""

from onnc_wasm.detect.decoder import Detection, Settings
from onnc_wasm.detect.detector import Detector
from onnc_wasm.detect.download import default_model
from onnc_wasm.detect.drawing import draw

__all__ = ["Detection", "Detector", "Settings", "default_model", "draw"]
