"""Turns Python values into the kinds of attribute that an operator's schema asks for."""

from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from onnc_wasm.errors import Error

_LISTS = {
    AttributeProto.FLOAT: AttributeProto.FLOATS,
    AttributeProto.INT: AttributeProto.INTS,
    AttributeProto.STRING: AttributeProto.STRINGS,
}


def make_attribute(name: str, value: Any, schema: onnx.defs.OpSchema | None) -> AttributeProto:
    """`alpha=1` is a float and Constant's `value=[1, 2]` a tensor, because the schema says so."""
    try:
        if isinstance(value, onnx.TensorProto | onnx.GraphProto):
            return helper.make_attribute(name, value)
        array = np.asarray(value)
        if schema is not None and name in schema.attributes:
            declared: Any = schema.attributes[name].type  # onnx's stubs omit its __int__.
            return _of_kind(name, array, int(declared))
        return _of_kind(name, array, _natural_kind(array))
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"attribute {name!r}: {error}") from None


def _natural_kind(array: np.ndarray) -> int:
    if array.ndim > 1:
        return AttributeProto.TENSOR
    if array.dtype.kind in "biu":
        single = AttributeProto.INT
    else:
        single = AttributeProto.STRING if array.dtype.kind in "SU" else AttributeProto.FLOAT
    return _LISTS[single] if array.ndim else single


def _of_kind(name: str, array: np.ndarray, kind: Any) -> AttributeProto:
    if kind == AttributeProto.TENSOR:
        return helper.make_attribute(name, numpy_helper.from_array(array))
    values = array.ravel().tolist()
    if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        values = [float(value) for value in values]
    elif kind in (AttributeProto.INT, AttributeProto.INTS):
        if any(value != int(value) for value in values):
            raise ValueError(f"it takes whole numbers, not {array.tolist()!r}")
        values = [int(value) for value in values]
    elif kind not in (AttributeProto.STRING, AttributeProto.STRINGS):
        raise ValueError(f"it takes a {AttributeProto.AttributeType.Name(kind).lower()}")
    if kind not in _LISTS:
        return helper.make_attribute(name, values, attr_type=kind)
    if len(values) != 1:
        raise ValueError(f"it takes one value, not {len(values)}")
    return helper.make_attribute(name, values[0], attr_type=kind)
