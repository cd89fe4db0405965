"""ONNX's tensors and element types as numpy's."""

import numpy as np
import onnx

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import Array, DType


def dtype_of(element_type: int) -> DType:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise Error(f"{element_type} is not an ONNX element type") from None


def array_of(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
    """Strings come as numpy's own, which leaves `object` to mean sizes."""
    if isinstance(tensor, onnx.SparseTensorProto):
        return _densify(tensor)
    if onnx.external_data_helper.uses_external_data(tensor):
        raise Error(f"tensor {tensor.name!r} has external data: pass the model's path instead")
    dtype = dtype_of(tensor.data_type)
    try:
        array = onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError):
        held = f": it has {len(tensor.raw_data):,} bytes" if tensor.HasField("raw_data") else ""
        raise Error(
            f"tensor {tensor.name!r} does not hold the {dtype}{list(tensor.dims)}"
            f" that it declares{held}"
        ) from None
    if array.dtype == object:
        return array.astype(str)
    # C takes a bool to be 0 or 1, and a file may hold any byte.
    return np.asarray(array.view(np.uint8) != 0) if array.dtype == bool else array


def _densify(tensor: onnx.SparseTensorProto) -> Array:
    values, indices = array_of(tensor.values), array_of(tensor.indices)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    try:
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (IndexError, ValueError):
        raise Error(f"sparse tensor {tensor.values.name!r} has indices that do not fit") from None
    return dense
