"""A depthwise convolution and the pointwise ones around it, as one call of float/separable.h."""

from dataclasses import dataclass, replace

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.primitives import Conv, MatMul, Primitive
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import View
from onnc_wasm.kernels import depthwise, policy
from onnc_wasm.kernels.arguments import (
    Struct,
    epilogue,
    layer_label,
    matrices,
    overwritable_residual,
)
from onnc_wasm.kernels.matmul import pack
from onnc_wasm.kernels.selection import Selection, calls_for
from onnc_wasm.rewrite import fused_kernels


@dataclass(frozen=True)
class Separable(Primitive):
    """Each layer alone reads the result of the one before, which need not be stored."""

    expansion: MatMul | None
    conv: Conv
    projection: MatMul | None

    @property
    def layers(self) -> list[Conv | MatMul]:
        return [layer for layer in (self.expansion, self.conv, self.projection) if layer]

    @property
    def writes(self) -> list[View]:
        return self.layers[-1].writes

    @property
    def reads(self) -> list[View]:
        inner = {layer.output.buffer for layer in self.layers}
        return [view for layer in self.layers for view in layer.reads if view.buffer not in inner]


@fused_kernels.fusion(MatMul, Conv)
def expand_into_depthwise(product: MatMul, conv: Conv) -> Separable | None:
    if not _connects(product, product.output, conv, conv.source, conv):
        return None
    return (
        Separable(product, conv, None)
        if policy.fuses_expansion(conv, product.left.shape[3])
        else None
    )


@fused_kernels.fusion(Conv | Separable, MatMul)
def project_from_depthwise(before: Conv | Separable, product: MatMul) -> Separable | None:
    block = before if isinstance(before, Separable) else Separable(None, before, None)
    conv = block.conv
    if block.projection or not _connects(product, product.left, conv, conv.output, product):
        return None
    return (
        replace(block, projection=product)
        if policy.fuses_projection(conv, product.output.shape[3])
        else None
    )


def _connects(product: MatMul, matrix: View, conv: Conv, image: View, reader: Primitive) -> bool:
    """Whether a pointwise layer's matrix is a depthwise one's image, and is read only as that."""
    is_pointwise = product.output.shape[:2] == (1, 1) and product.right.is_constant
    return (
        conv.is_depthwise
        and conv.is_flat
        and is_pointwise
        and product.prologue is None
        and product.left.is_contiguous_along(3)
        and matrix.shape[3] == conv.weights.shape[0] == sizes.product(image.shape[4:])
        and image.try_reshape(matrix.shape) == matrix
        and sum(view.buffer is image.buffer for view in reader.reads) == 1
    )


@calls_for.register
def separable_calls(block: Separable, selection: Selection) -> list[KernelCall]:
    expansion, conv, projection = block.expansion, block.conv, block.projection
    products = [layer for layer in (expansion, projection) if layer]
    if selection.products == "int16" and any(
        policy.gains_from_int16(layer.left.shape[2], layer.left.shape[3], layer.right.shape[3])
        for layer in products
    ):
        return [call for layer in block.layers for call in calls_for(layer, selection) or ()]

    def pointwise(layer: MatMul, channels: Size) -> Struct:
        weights, _ = pack(layer.right, selection)
        stages = epilogue(layer.epilogue, layer.output)
        return {"weights": weights, "epilogue": stages, "channels": channels}

    *preparing, call = depthwise.calls(conv, selection, drains=projection is not None)
    if expansion:
        call = call.replace_views(
            lambda view: None if view.buffer is expansion.output.buffer else view
        )
    arguments: Struct = {"depthwise": call.arguments}
    label = f"separable {layer_label(conv)}"
    if expansion:
        arguments["source"] = matrices(expansion.left)
        arguments["expansion"] = pointwise(expansion, expansion.left.shape[3])
        label += f" from {expansion.left.shape[3]}"
    if projection:
        arguments["projection"] = pointwise(projection, projection.output.shape[3])
        label += f" to {projection.output.shape[3]}"
    last = block.layers[-1]
    flops = call.flops + sizes.total(2 * each.output.size * each.left.shape[3] for each in products)
    source = expansion.left if expansion else conv.source
    reads = [view.buffer for view in block.reads]
    overwritable = overwritable_residual(last.epilogue, last.output, source)
    fused = KernelCall(
        Routine("separable", "float/separable.h"),
        {"output": matrices(last.output)},
        arguments,
        label,
        flops,
        policy.is_parallel(flops),
        call.scratch_bytes,
        tuple(buffer for buffer in overwritable if reads.count(buffer) == 1),
    )
    return [*preparing, fused]
