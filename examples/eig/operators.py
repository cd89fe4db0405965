"""Two operators of the domain "example": one a C function, the other a lowering.

Import this before building, or give it to the command as `--plugin operators.py`.
"""

from pathlib import Path

import numpy as np

from onnc_wasm import Error, extend
from onnc_wasm.extend import Tensor

eig_symmetric = extend.CFunction("eig_symmetric", Path(__file__).with_name("eig.c").read_text())


@extend.operator("Eig", domain="example")
def eig(matrix: Tensor) -> list[Tensor]:
    """The eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
    if matrix.rank != 2:
        raise Error(f"its input must be a matrix, not {list(matrix.shape)}")
    n = matrix.shape[0]
    extend.require_equal(n, matrix.shape[1], f"{list(matrix.shape)} is not square")
    double = np.dtype(np.float64)
    values, vectors, _work = eig_symmetric(
        matrix.cast(double), n, outputs=[(double, [n]), (double, [n, n]), (double, [n, n])]
    )
    return [values.cast(matrix.dtype), vectors.cast(matrix.dtype)]


@extend.operator("Covariance", domain="example")
def covariance(samples: Tensor, *, ddof: int = 0) -> Tensor:
    centred = samples - extend.mean(samples, [0])
    return extend.matmul(centred.permute([1, 0]), centred) / (samples.shape[0] - ddof)
