"""Matrix products and determinants."""

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import FLOAT64, INTEGERS
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import products, routines
from onnc_wasm.lower.algebra.arrange import contiguous
from onnc_wasm.lower.algebra.tensor import Tensor, stretch
from onnc_wasm.lower.nodes.registry import operator

operator("MatMul")(products.matmul)


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
    opset: int,
) -> Tensor:
    """`broadcast`, of opset 6, only permits what later opsets always do."""
    if a.rank == 1 and opset < 29:  # onnxruntime allows it, as after a batch of 1 is squeezed.
        a = a.unsqueeze([0])
    products.check_gemm(a.shape, b.shape, opset)
    y = products.matmul(
        a.move_axis(-1, -2) if transA and a.rank > 1 else a, b.move_axis(1, 0) if transB else b
    )
    fractional = a.dtype in INTEGERS and not (alpha.is_integer() and beta.is_integer())

    def scaled(term: Tensor, factor: float) -> Tensor:
        term = term.cast(FLOAT64) if fractional else term
        return term if factor == 1 else term * factor

    y = scaled(y, alpha)
    if c is not None and beta != 0:
        y = y + stretch(scaled(c, beta), y.shape)
    return y.cast(a.dtype)


@operator("Det")
def det(x: Tensor) -> Tensor:
    complaint = f"its input must hold square matrices, not be {list(x.shape)}"
    if x.rank < 2:
        raise Error(complaint)
    order = x.shape[-1]
    trace.require_equal(x.shape[-2], order, complaint)
    result = Tensor.empty(FLOAT64, x.shape[:-2])
    return routines.call_special(
        "determinant",
        result,
        scratch_bytes=8 * order * order,
        matrices=contiguous(x.cast(FLOAT64)),
        count=result.size,
        order=order,
    ).cast(x.dtype)
