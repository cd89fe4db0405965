"""Operators that sort and pick out values or boxes. Most outputs vary in size with the data."""

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from onnc_wasm.ir.view import Misfit
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import arrange, indexing
from onnc_wasm.lower.algebra.arrange import concat, contiguous, fitted, reshape
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.routines import call_special, least, running, sort_keys, true_places
from onnc_wasm.lower.algebra.tensor import Tensor, apply, arange, constant
from onnc_wasm.lower.nodes.registry import operator
from onnc_wasm.lower.static.known import clamped_sizes


@operator("NonZero", since=9)
def non_zero(x: Tensor) -> Tensor:
    places = true_places(x.cast(BOOL)).unsqueeze([0])
    if x.rank == 0:
        return places.narrow(0, 0, 0)
    coordinates = []
    for extent in reversed(x.shape[1:]):
        extent = sizes.maximum(extent, 1)
        coordinates.append(apply("fmod", places, extent))
        places = places / extent
    return concat([places, *reversed(coordinates)], 0)


@operator("Compress", since=9)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if condition.dtype != BOOL or condition.rank != 1:
        found = f"{condition.dtype}{list(condition.shape)}"
        raise Error(f"the condition must be a list of bools, not {found}")
    x, axis = _along(x, axis)
    within = condition.narrow(0, 0, sizes.minimum(condition.shape[0], x.shape[axis]))
    return indexing.take(x, true_places(within), axis)


@operator("TopK")
def top_k(
    x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    """Always sorts, since any order will do where `sorted` is 0."""
    axis = x.axis(axis)
    extent = x.shape[axis]
    (count,) = (k,) if isinstance(k, int) else clamped_sizes(reshape(k, ()), -1, sizes.LARGEST)
    trace.require(0, count, extent, f"k must be in 0..{extent}, not {count}", "size_out_of_range")
    count = sizes.clamp(count, 0, extent)
    lists = x.move_axis(axis, -1)
    keys = sort_keys(lists).unsqueeze([x.rank])
    places = least(~keys if largest else keys, count)
    values = indexing.gather(lists.unsqueeze([x.rank - 1]), [places])
    return [values.move_axis(-1, axis), places.move_axis(-1, axis)]


@operator("Unique", since=11)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    x, axis = _along(x, axis)
    length = x.shape[axis]
    if length == 0:
        return [x, *[arange(0)] * 3]
    keys = arrange.flatten(sort_keys(x).move_axis(axis, 0), 1)
    order = least(keys, length)
    ranked = indexing.take(keys, order, 0)
    # In sorted order equal items form runs, each of which starts with its first occurrence.
    previous = indexing.take(ranked, apply("max", arange(length) - 1, 0), 0)
    starts_run = reduce("max", ~ranked.equal(previous), [1]).pick(1, 0) | arange(length).equal(0)
    starts = true_places(starts_run)
    ends = concat([starts, constant([length], INT64)], 0).narrow(0, 1, starts.shape[0])
    firsts, counts = indexing.take(order, starts, 0), ends - starts
    inverse = _put_back(running("add", starts_run.cast(INT64), 0) - 1, order)
    if not sorted:
        by_occurrence = least(firsts.unsqueeze([1]), firsts.shape[0])
        firsts, counts = (indexing.take(each, by_occurrence, 0) for each in (firsts, counts))
        inverse = indexing.take(_put_back(arange(firsts.shape[0]), by_occurrence), inverse, 0)
    return [indexing.take(x, firsts, axis), firsts, inverse, counts]


def _put_back(values: Tensor, permutation: Tensor) -> Tensor:
    """Undoes taking the items of a list in the order of `permutation`."""
    result = arrange.variable(values)
    indexing.scatter(result.unsqueeze([0]), [permutation], values)
    return result


def _along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """Without an axis, the input counts as flat."""
    return (reshape(x, [x.size]), 0) if axis is None else (x, x.axis(axis))


@operator("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if scores.rank != 3:
        raise Misfit(f"'scores' must have 3 axes, not {list(scores.shape)}")
    images, classes, count = scores.shape
    boxes = fitted("'boxes'", boxes, (images, count, 4))
    limit: sizes.Size = 0
    if max_per_class is not None:
        (limit,) = clamped_sizes(
            reshape(max_per_class, ()), 0, min(sizes.high(count), sizes.LARGEST)
        )
        limit = sizes.minimum(limit, count) if sizes.is_open(count) else limit
    if iou_threshold is None:
        iou_threshold = constant(0, FLOAT32)
    room = images * classes * limit
    selected, found = Tensor.empty(INT64, (room, 3)), Tensor.empty(INT32, ())
    call_special(
        "suppress",
        {"selected": selected, "count": found},
        scratch_bytes=8 * count,
        parallel=False,
        corners=contiguous(_corners(boxes.cast(FLOAT32), center_point_box)),
        scores=contiguous(scores.cast(FLOAT32)),
        images=images,
        classes=classes,
        boxes=count,
        max_per_class=limit,
        max_overlap=_scalar(iou_threshold),
        score_threshold=None if score_threshold is None else _scalar(score_threshold),
    )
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
