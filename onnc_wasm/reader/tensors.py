"""ONNX's tensors and element types as numpy's."""

import numpy as np
import onnx

from onnc_wasm.errors import Error
from onnc_wasm.ir.dtypes import STORABLE, Array, DType


class TensorStore:
    """The bytes of a model's large tensors, which hold only a reference to them."""

    _KEY = "stored"

    def __init__(self) -> None:
        self._contents: dict[str, bytes] = {}

    def add(self, content: bytes) -> onnx.TensorProto:
        """The reference, to be merged into its tensor."""
        name = str(len(self._contents))
        self._contents[name] = content
        entry = onnx.StringStringEntryProto(key=self._KEY, value=name)
        return onnx.TensorProto(external_data=[entry])

    def find(self, tensor: onnx.TensorProto) -> bytes | None:
        return self._contents.get(self._name(tensor))

    def move_into(self, tensor: onnx.TensorProto) -> None:
        if (content := self._contents.pop(self._name(tensor), None)) is not None:
            tensor.raw_data = content
            tensor.ClearField("external_data")

    def _name(self, tensor: onnx.TensorProto) -> str:
        return next((entry.value for entry in tensor.external_data if entry.key == self._KEY), "")


def dtype_of(element_type: int) -> DType:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise Error(f"{element_type} is not an ONNX element type") from None


def array_of(
    tensor: onnx.TensorProto | onnx.SparseTensorProto, store: TensorStore | None = None
) -> Array:
    """Strings come as numpy's own, which leaves `object` to mean sizes."""
    if isinstance(tensor, onnx.SparseTensorProto):
        return _densify(tensor, store)
    if onnx.external_data_helper.uses_external_data(tensor):
        raise Error(f"tensor {tensor.name!r} has external data: pass the model's path instead")
    dtype, stored = dtype_of(tensor.data_type), store.find(tensor) if store else None
    try:
        if stored is None:
            array = onnx.numpy_helper.to_array(tensor)
        elif dtype in STORABLE:
            array = np.frombuffer(stored, dtype).reshape(tensor.dims)
        else:
            whole = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=stored)
            array = onnx.numpy_helper.to_array(whole)
    except (ValueError, TypeError):
        is_raw = stored or tensor.HasField("raw_data")
        held = f": it has {len(stored or tensor.raw_data):,} bytes" if is_raw else ""
        raise Error(
            f"tensor {tensor.name!r} does not hold the {dtype}{list(tensor.dims)}"
            f" that it declares{held}"
        ) from None
    if array.dtype == object:
        return array.astype(str)
    # C takes a bool to be 0 or 1, and a file may hold any byte.
    return np.asarray(array.view(np.uint8) != 0) if array.dtype == bool else array


def _densify(tensor: onnx.SparseTensorProto, store: TensorStore | None) -> Array:
    values, indices = array_of(tensor.values, store), array_of(tensor.indices, store)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    try:
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (IndexError, ValueError):
        raise Error(f"sparse tensor {tensor.values.name!r} has indices that do not fit") from None
    return dense
