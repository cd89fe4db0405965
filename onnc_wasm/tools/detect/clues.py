"""What can be inferred about a detector: from its file, and from the two usual data sets."""

import ast
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

from onnc_wasm.formats.arrays import Array
from onnc_wasm.reader.model import MOVING

Anchors = tuple[tuple[float, float], ...]  # The width and height of each, in cells.

VOC_LABELS = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip

COCO_LABELS = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat",
    "traffic light", "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog",
    "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella",
    "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard", "sports ball", "kite",
    "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle",
    "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange",
    "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant",
    "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone",
    "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors",
    "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip

VOC_ANCHORS: Anchors = ((1.08, 1.19), (3.42, 4.41), (6.63, 11.38), (9.42, 5.11), (16.62, 10.52))

COCO_ANCHORS: Anchors = (
    (0.57273, 0.677385),
    (1.87446, 2.06253),
    (3.33843, 5.47434),
    (7.88282, 3.52778),
    (9.77052, 9.16828),
)

USUAL_LABELS = {len(labels): labels for labels in (VOC_LABELS, COCO_LABELS)}

# Operators that move or retype values and leave their size alone.
_CARRIERS = MOVING | {"Cast", "Concat", "Pad", "Resize"}

# A graph that takes 0-255 divides by 255, 128 or a deviation near 58, or subtracts a mean near
# 110. One that takes 0-1 has no constant anywhere near these.
_LARGE = 16


@dataclass(frozen=True)
class Clues:
    """What tells apart the families whose outputs have the same shape."""

    output: Array | None = None  # For any one picture.
    has_exp: bool = False  # Of the detectors that list boxes, only YOLOX decodes them with Exp.
    classes: int | None = None  # Of an end-to-end head.


NO_CLUES = Clues()


def gather_clues(model: onnx.ModelProto, output: Array) -> Clues:
    graph, labels = model.graph, embedded_labels(model)
    # An end-to-end head ranks all pairs of a box and a class, and takes the class as a remainder.
    divisors = [node.input[1] for node in graph.node if node.op_type == "Mod"]
    classes = _Constants(graph).magnitude(divisors[-1]) if divisors else None
    return Clues(
        output.astype(float) if np.isfinite(output).all() else None,
        any(node.op_type == "Exp" for node in graph.node),
        len(labels) if labels else int(classes or 0) or None,
    )


def pixel_range(graph: onnx.GraphProto, image: str) -> int:
    """255 if the graph scales its input down before its first real layer, and otherwise 1."""
    constants = _Constants(graph)
    gains = {image: 1.0}  # How much larger than the input each value made from it is.
    for node in graph.node:
        source = next((name for name in node.input if name in gains), None)
        if source is None:
            continue
        gain = gains[source]
        operand = constants.magnitude(next((name for name in node.input if name != source), ""))
        match node.op_type:
            case "Mul" if operand:
                gain *= operand
            case "Div" if operand and node.input[0] == source:
                gain /= operand
            case "ImageScaler":
                gain *= next((each.f for each in node.attribute if each.name == "scale"), 1)
            case "Add" | "Sub" if operand is not None:
                if operand > _LARGE * gain:
                    return 255
            case other if other not in _CARRIERS:
                continue
        if gain < 1 / _LARGE:
            return 255
        gains.update(dict.fromkeys(node.output, gain))
    return 1


def metadata(model: onnx.ModelProto, key: str) -> str:
    return next((entry.value for entry in model.metadata_props if entry.key == key), "")


def embedded_labels(model: onnx.ModelProto) -> list[str] | None:
    """Ultralytics' exporter stores the classes as the text of a Python dict or list."""
    try:
        names = ast.literal_eval(metadata(model, "names"))
        return [str(names[index]) for index in range(len(names))]
    except (ValueError, SyntaxError, TypeError, LookupError, MemoryError, RecursionError):
        return None


class _Constants:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute:
                value = onnx.helper.get_attribute_value(node.attribute[0])
                is_tensor = isinstance(value, onnx.TensorProto)
                tensor = value if is_tensor else numpy_helper.from_array(np.array(value))
                self._tensors.update(dict.fromkeys(node.output, tensor))
            elif node.op_type in _CARRIERS and node.input and node.input[0] in self._tensors:
                self._tensors.update(dict.fromkeys(node.output, self._tensors[node.input[0]]))

    def magnitude(self, name: str) -> float | None:
        if name not in self._tensors:
            return None
        values: Array = numpy_helper.to_array(self._tensors[name])
        return float(np.abs(values).max(initial=0)) if values.dtype.kind in "fiu" else None
