"""Patterns that change the order of linear steps, so that fewer values pass through them.

Each changes results by no more than the rounding of the sums that it reorders.
"""

from dataclasses import replace

import numpy as np

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, FLOAT64
from onnc_wasm.ir.formula import Apply
from onnc_wasm.ir.primitives import Epilogue, Interpolate, Map, MatMul, Pool, Step
from onnc_wasm.ir.view import View, merge_axes
from onnc_wasm.rewrite.engine import Dataflow, Pass, Rewrite
from onnc_wasm.rewrite.epilogues import keeps_digits
from onnc_wasm.rewrite.maps import aligned

# With fewer terms, another pass over a product's result costs more than the rows that it saves.
MIN_TERMS = 24
# Each part of a Concat would be such a pass.
MAX_PARTS = 4

orders = Pass()


@orders.fusion(MatMul, Pool)
def average_first(product: MatMul, pool: Pool) -> tuple[Pool, MatMul] | None:
    """Both are linear, so the average may come first, and leave fewer pixels to multiply."""
    epilogue, places = product.epilogue, pool.output.shape[:4]
    rows, k = sizes.product(places), product.left.shape[3]
    if (
        pool.kind != "average"
        or replace(epilogue, bias=None) != Epilogue()
        or product.output.shape[:2] != (1, 1)
        or pool.source.shape[4] != product.output.shape[3]
        or pool.source.try_reshape(product.output.shape) != product.output
        or sizes.typical(rows) >= sizes.typical(product.output.shape[2])
    ):
        return None
    image = product.left.try_reshape((*pool.source.shape[:4], k))
    output = pool.output.try_reshape((1, 1, rows, pool.output.shape[4]))
    pooled = View.empty(FLOAT32, (*places, k))
    left = pooled.try_reshape((1, 1, rows, k))
    if not (image and output and left and image.is_contiguous_along(4)):
        return None
    bias = epilogue.bias and epilogue.bias.pick(2, 0).unsqueeze([2]).expand(output.shape)
    return (
        Pool(pooled, image, pool.window, pool.kind),
        MatMul(output, left, product.right, Epilogue(bias=bias)),
    )


@orders.fusion(MatMul, MatMul)
def compose_products(first: MatMul, second: MatMul) -> MatMul | None:
    """Two layers with nothing between them are one, where that has at most half their weights."""
    if not (_is_layer(first) and _is_layer(second) and second.left == first.output):
        return None
    biases = [layer.epilogue.bias for layer in (first, second)]
    if first.epilogue != Epilogue(bias=biases[0]):
        return None
    if not all(bias.unexpand().is_constant for bias in biases if bias):
        return None
    inner, outer = first.right.array, second.right.array
    if 2 * inner.shape[2] * outer.shape[3] > inner.size + outer.size:
        return None
    early, late = (bias.unexpand().array if bias else np.zeros(1) for bias in biases)
    with np.errstate(all="ignore"):
        outer = outer.astype(FLOAT64)
        weights = (inner @ outer).astype(FLOAT32)
        shift = (early * np.ones(inner.shape[3]) @ outer + late).astype(FLOAT32)
    if not (np.isfinite(weights).all() and keeps_digits(shift, lambda: np.abs(weights).sum(2))):
        return None
    bias = View.of(shift).expand(second.output.shape) if any(biases) else None
    return MatMul(second.output, first.left, View.of(weights), replace(second.epilogue, bias=bias))


@orders.around(MatMul)
def multiply_before_enlarging(flow: Dataflow, step: Step, product: MatMul) -> Rewrite | None:
    """A Resize does the same to each channel, so a 1x1 convolution may take the smaller image."""
    if not _is_layer(product) or not (enlarging := _enlarging(flow, step, product.left)):
        return None
    large, (source, *_), n = enlarging.output, enlarging.reads, product.output.shape[3]
    channel = large.strides.index(1)

    def with_outputs(view: View) -> View:
        return replace(view, shape=(*view.shape[:channel], n, *view.shape[channel + 1 :]))

    small, order = source.unexpand(), _channel_last(source, channel)
    result = View.empty(FLOAT32, with_outputs(small).shape, order)
    enlarged = View.empty(FLOAT32, with_outputs(large).shape, _channel_last(large, channel))
    left, output, sums = (_as_rows(view, channel) for view in (small, result, enlarged))
    assert left and output and sums
    # A mean of biases is the bias.
    bias = product.epilogue.bias and product.epilogue.bias.unexpand().expand(output.shape)
    moved = {large: enlarged, source: result.expand(with_outputs(source).shape)}
    reordered = [
        MatMul(output, left, product.right, Epilogue(bias=bias)),
        enlarging.replace_views(lambda view: moved.get(view) or with_outputs(view)),
        Map(product.output, replace(product.epilogue, bias=None).applied_to(sums)),
    ]
    return Rewrite([step], reordered)


@orders.around(MatMul)
def multiply_parts(flow: Dataflow, step: Step, product: MatMul) -> Rewrite | None:
    """The product of a Concat is a sum over its parts, and so reaches any that were enlarged."""
    whole = product.left
    if not (_is_layer(product) and flow.is_temporary(whole.buffer) and whole.covers_buffer):
        return None
    writers = list(flow.writers[whole.buffer])
    if not 1 < len(writers) <= MAX_PARTS:
        return None
    parts = [found for writer in writers if (found := _columns(flow, writer, step, whole))]
    if len(parts) < len(writers) or sum(part.shape[3] for _, part in parts) != whole.shape[3]:
        return None
    # One that stays as it is comes last, since a product takes the epilogue for free.
    parts.sort(key=lambda each: _enlarging(flow, step, each[1]) is None)
    if _enlarging(flow, step, parts[0][1]) is None:
        return None
    products, total = [], product.epilogue.residual
    for start, part in parts:
        right = product.right.narrow(2, start, part.shape[3])
        output = View.empty(FLOAT32, product.output.shape)
        products.append(MatMul(output, part, right, Epilogue(residual=total)))
        total = output
    epilogue = replace(product.epilogue, residual=products[-1].epilogue.residual)
    products[-1] = replace(products[-1], output=product.output, epilogue=epilogue)
    return Rewrite([step], products)


@orders.fusion(Interpolate, Map)
def add_while_interpolating(step: Interpolate, after: Map) -> Interpolate | None:
    """A feature pyramid adds each enlarged image to the next."""
    match _like_result(step, after):
        case Map(output, Apply(_, "add", (View() as first, View() as second))):
            addend = second if first == step.output else first
            if addend.buffer is not step.output.buffer and output.order == step.output.order:
                return replace(step, output=output, addend=addend)
    return None


@orders.fusion(Interpolate, Map)
def transpose_before_enlarging(step: Interpolate, copy: Map) -> tuple[Map, Interpolate] | None:
    """A segmentation leaves channels first, and to transpose its small image is less work."""
    match _like_result(step, copy):
        case Map(output, View()) if output.order != step.output.order and 1 in output.strides:
            inner, small = output.strides.index(1), step.source.unexpand()
        case _:
            return None
    if step.indices[0].strides[inner] != 0 or sizes.typical(small.size) >= sizes.typical(
        output.size
    ):
        return None
    order = [*(axis for axis in output.order if axis != inner), output.rank, inner]
    moved = View.empty(small.dtype, small.shape, order)
    return Map(moved, small), replace(step, output=output, source=moved.expand(step.source.shape))


def _like_result(step: Interpolate, after: Map) -> Map | None:
    return None if step.addend or after.output.buffer.mutable else aligned(step.output, after)


def _is_enlarged(small: View, large: View) -> bool:
    return 3 * sizes.typical(small.size) <= 2 * sizes.typical(large.size)


def _is_layer(product: MatMul) -> bool:
    is_plain = product.output.shape[:2] == (1, 1) and product.prologue is None
    return is_plain and product.right.is_constant and product.right.size != 0


def _enlarging(flow: Dataflow, reader: Step, rows: View) -> Map | Interpolate | None:
    """What makes these rows as means of fewer. Its first operand holds those."""
    if not flow.is_temporary(rows.buffer) or len(flow.writers[rows.buffer]) != 1:
        return None
    (writer,) = flow.writers[rows.buffer]
    match primitive := writer.primitive:
        case Map(output, View() as source) | Interpolate(output, source, addend=None):
            if not (output.covers_buffer and 1 in output.strides):
                return None
        case _:
            return None
    channel, tables = output.strides.index(1), primitive.reads[1:]
    small = _as_rows(source.unexpand(), channel)
    is_possible = (
        _as_rows(output, channel) == rows
        and source.strides[channel] == 1
        and all(table.strides[channel] == 0 for table in tables)
        and flow.could_run_at(writer, reader)
    )
    pays = small and _is_enlarged(small, rows) and sizes.high(rows.shape[3]) >= MIN_TERMS
    return primitive if is_possible and pays else None


def _columns(flow: Dataflow, writer: Step, reader: Step, whole: View) -> tuple[int, View] | None:
    """If a step copies some columns of a matrix: the first of them, and what it copies."""
    match writer.primitive:
        case Map(output, View() as source) if flow.could_run_at(writer, reader):
            start, count = output.offset, sizes.exact_quotient(output.size, whole.shape[2])
        case _:
            return None
    if not (isinstance(start, int) and isinstance(count, int) and whole.is_contiguous_along(3)):
        return None
    if not sizes.at_most(start + count, whole.shape[3]):
        return None
    place = whole.narrow(3, start, count)
    if merge_axes([place]) != merge_axes([output.permute(output.order)]):
        return None
    part = source.permute(output.order).try_reshape(place.shape)
    return (start, part) if part else None


def _channel_last(view: View, channel: int) -> list[int]:
    return [*(axis for axis in view.order if axis != channel), channel]


def _as_rows(view: View, channel: int) -> View | None:
    """A row for each place along the other axes, in the order of memory."""
    pixels = view.permute(_channel_last(view, channel))
    return pixels.try_reshape((1, 1, sizes.product(pixels.shape[:-1]), pixels.shape[-1]))
