"""NonMaxSuppression."""

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import Argument, KernelCall
from onnc_wasm.ir.dtypes import FLOAT32, INT32, INT64
from onnc_wasm.ir.view import Misfit
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import routines
from onnc_wasm.lower.algebra.arrange import concat, contiguous, fitted, reshape
from onnc_wasm.lower.algebra.tensor import Tensor, apply, constant
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.static.known import clamped_sizes


@operator("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if scores.rank != 3:
        raise Misfit(f"'scores' must have 3 axes, not {list(scores.shape)}")
    images, classes, count = scores.shape
    boxes = fitted("'boxes'", boxes, (images, count, 4))
    most: sizes.Size = 0
    if most_per_class is not None:
        (most,) = clamped_sizes(
            reshape(most_per_class, ()), 0, min(sizes.high(count), sizes.LARGEST)
        )
        most = sizes.minimum(most, count) if sizes.is_open(count) else most
    if iou_threshold is None:
        iou_threshold = constant(0, FLOAT32)
    room = images * classes * most
    selected, found = Tensor.empty(INT64, (room, 3)), Tensor.empty(INT32, ())
    arguments: dict[str, Argument] = {
        "corners": contiguous(_corners(boxes.cast(FLOAT32), center_point_box)),
        "scores": contiguous(scores.cast(FLOAT32)),
        "images": images,
        "classes": classes,
        "boxes": count,
        "max_per_class": most,
        "max_overlap": _scalar(iou_threshold),
        "score_threshold": None if score_threshold is None else _scalar(score_threshold),
    }
    outputs: dict[str, Argument] = {"selected": selected, "count": found}
    kernel, scratch_bytes = routines.routine("suppress"), 8 * count
    trace.emit(KernelCall(kernel, outputs, arguments, "suppress", scratch_bytes=scratch_bytes))
    return selected.narrow(0, 0, trace.found_size(found, 0, room))


def _corners(boxes: Tensor, center_point_box: int) -> Tensor:
    first, second = boxes.narrow(2, 0, 2), boxes.narrow(2, 2, 2)
    if center_point_box == 0:
        return concat([apply("min", first, second), apply("max", first, second)], 2)
    if center_point_box == 1:
        return concat([first - second / 2, first + second / 2], 2)
    raise Error(f"attribute 'center_point_box' cannot be {center_point_box}")


def _scalar(threshold: Tensor) -> Tensor:
    return reshape(threshold, ()).cast(FLOAT32)
