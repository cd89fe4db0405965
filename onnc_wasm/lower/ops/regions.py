"""Pooling over regions of interest."""

from collections.abc import Sequence
from typing import Any

from onnc_wasm.errors import Error, check_choice
from onnc_wasm.ir.call import Argument
from onnc_wasm.ir.dtypes import FLOAT32, INT64
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import routines
from onnc_wasm.lower.algebra.arrange import contiguous
from onnc_wasm.lower.algebra.tensor import Tensor, stretch
from onnc_wasm.lower.nodes.registry import operator


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    default = "half_pixel" if opset >= 16 else "output_half_pixel"
    transformation = coordinate_transformation_mode or default
    check_choice(
        "coordinate_transformation_mode", transformation, ("half_pixel", "output_half_pixel")
    )
    check_choice("mode", mode, ("avg", "max"))
    if not 0 <= sampling_ratio < 2**15:
        raise Error(f"attribute 'sampling_ratio' cannot be {sampling_ratio}")
    shifted = transformation == "half_pixel"
    boxes = _boxes(rois, 4) * spatial_scale - (0.5 if shifted else 0)
    bins = (output_height, output_width)
    options = {"samples": sampling_ratio, "greatest": mode == "max", "may_be_tiny": shifted}
    return _pool("roi_align", x, boxes, batch_indices, bins, **options)


@operator("MaxRoiPool")
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    images, boxes = _boxes(rois, 5).pick(1, 0), rois.narrow(1, 1, 4)
    return _pool("roi_pool", x, boxes * spatial_scale, images.cast(INT64), pooled_shape)


def _boxes(rois: Tensor, width: int) -> Tensor:
    if rois.rank != 2 or rois.shape[1] != width:
        raise Error(f"its input 'rois' must have rows of {width}, not be {list(rois.shape)}")
    return rois


def _pool(
    routine: str, x: Tensor, boxes: Tensor, images: Tensor, bins: Sequence[int], **options: Any
) -> Tensor:
    if x.rank != 4 or x.dtype != FLOAT32:
        raise Error(f"it takes float32 images of rank 4, not {x.dtype}{list(x.shape)}")
    if len(bins) != 2 or min(bins) < 1:
        raise Error(f"its output must have a positive height and width, not {list(bins)}")
    (batch, channels, height, width), count = x.shape, boxes.shape[0]
    trace.require(1, height * width, 2**31, "its images are empty")
    regions: dict[str, Argument] = {
        "pixels": contiguous(x.move_axis(1, -1)),
        "boxes": contiguous(boxes),
        "images": contiguous(stretch(images, (count,))),
        "batch": batch,
        "size": (height, width),
        "channels": channels,
        "count": count,
        "bins": tuple(bins),
    }
    result = Tensor.empty(FLOAT32, (count, *bins, channels))
    return routines.call_special(routine, result, regions=regions, **options).move_axis(-1, 1)
