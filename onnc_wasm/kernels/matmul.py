"""The calls for a matrix product."""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import Argument, KernelCall
from onnc_wasm.ir.primitives import MatMul
from onnc_wasm.kernels import labels, policy
from onnc_wasm.kernels.arguments import finish, float_routine, overwritable_residual
from onnc_wasm.kernels.context import Context
from onnc_wasm.kernels.packing import matrices, packed


def calls(product: MatMul, context: Context) -> list[KernelCall]:
    outer, inner, rows, columns = product.output.shape
    depth = product.left.shape[3]
    right, packing = packed(product.right, context)
    epilogue, prologue = product.epilogue, product.prologue
    staged = prologue is not None or not product.left.is_contiguous_along(3)
    staged_rows = policy.staged_rows(depth, rows) if staged else 0
    arguments: dict[str, Argument] = {
        "left": matrices(product.left),
        "right": {"data": right, "batch": right.strides[:2]},
        "batch": (outer, inner),
        "rows": rows,
        "columns": columns,
        "depth": depth,
        "bias": matrices(epilogue.bias),
        "residual": matrices(epilogue.residual),
        "finish": finish(epilogue),
        "staged_rows": staged_rows,
    }
    if prologue:
        scale, shift = matrices(prologue.scale), matrices(prologue.shift)
        arguments["prologue"] = {"scale": scale, "shift": shift, "low": prologue.low}
    flops = 2 * product.output.size * depth
    call = KernelCall(
        float_routine("matmul", "gemm"),
        {"output": matrices(product.output)},
        arguments,
        f"matmul {labels.products(outer * inner, rows, depth, columns)}",
        flops,
        policy.is_parallel(flops),
        scratch_bytes=4 * staged_rows * sizes.high(depth),
        overwrites=overwritable_residual(epilogue, product.output, product.left),
    )
    return [*packing, call]
