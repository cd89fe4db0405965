"""What all the calls for a convolution have in common."""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import Argument, KernelCall, Routine
from onnc_wasm.ir.dtypes import FLOAT32
from onnc_wasm.ir.primitives import Conv, Map, pixel_stride
from onnc_wasm.ir.view import View
from onnc_wasm.kernels import labels, policy
from onnc_wasm.kernels.arguments import finish, geometry, overwritable_residual
from onnc_wasm.kernels.nests import map_call


def filter_matrices(weights: View) -> tuple[View, list[KernelCall]]:
    """`[1, group, tap and input channel, output channel]`, and the copy that it may need."""
    groups, outputs, *patch = weights.shape
    shape = (1, groups, outputs, sizes.product(patch))
    matrices, copying = weights.try_reshape(shape), []
    if matrices is None and weights.is_constant:
        matrices = View.of(weights.array).try_reshape(shape)
    elif matrices is None:
        dense = View.empty(FLOAT32, weights.shape)
        matrices, copying = dense.try_reshape(shape), [map_call(Map(dense, weights))]
    assert matrices is not None
    return matrices.move_axis(2, 3), copying


def layer_call(
    conv: Conv,
    routine: Routine,
    name: str,
    weights: View,
    tuning: dict[str, Argument],
    scratch_floats: int,
) -> KernelCall:
    """Calls a kernel that takes an `onnc_layer`."""
    groups, outputs, *_, inputs = conv.weights.shape
    layer: dict[str, Argument] = {
        "source": conv.source,
        "source_group": conv.source.strides[4],
        "weights": weights,
        "geometry": geometry(conv.source, conv.output, conv.window),
        "groups": groups,
        "inputs": inputs,
        "outputs": outputs,
        "bias": _pixels(conv.epilogue.bias),
        "residual": _pixels(conv.epilogue.residual),
        "finish": finish(conv.epilogue),
    }
    return KernelCall(
        routine,
        {"output": _pixels(conv.output)},
        {"layer": layer, **tuning},
        f"{name} {describe(conv)}",
        flops(conv),
        policy.is_parallel(flops(conv)),
        scratch_bytes=4 * scratch_floats,
        overwrites=overwritable_residual(conv.epilogue, conv.output, conv.source),
    )


def flops(conv: Conv) -> sizes.Size:
    return 2 * sizes.product(conv.output.shape[:4]) * conv.weights.size


def describe(conv: Conv) -> str:
    def sides(extents: sizes.Shape) -> str:
        return labels.by(*(extents[1:] if extents[0] == 1 else extents))

    groups, outputs, *_, inputs = conv.weights.shape
    stride = max(conv.window.strides)
    return (
        sides(conv.window.kernel)
        + (f"/{stride}" if stride > 1 else "")
        + f" {groups * inputs}>{groups * outputs} at {sides(conv.output.shape[1:4])}"
    )


def _pixels(view: View | None) -> Argument:
    """An `onnc_pixels`."""
    if view is None:
        return None
    return {"data": view, "pixel": pixel_stride(view), "group": view.strides[4]}
