"""Preparing features, and handing back results."""

from collections.abc import Sequence

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, FLOATS, INT64, Array
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import arrange
from onnc_wasm.lower.algebra.indexing import take
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, arange, constant, stretch, where
from onnc_wasm.lower.control.branches import fail_if
from onnc_wasm.lower.nodes.labels import labelled
from onnc_wasm.lower.ops.ml import common
from onnc_wasm.lower.ops.ml.common import ml_operator


@ml_operator("Scaler")
def scaler(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    x = common.reals(x)
    return ((x - _by_feature(offset, x)) * _by_feature(scale, x)).cast(FLOAT32)


@ml_operator("Normalizer")
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    x = common.reals(x)
    match norm:
        case "MAX":
            size = reduce("max", x, [-1])
        case "L1":
            size = reduce("add", apply("abs", x), [-1])
        case "L2":
            size = apply("sqrt", reduce("add", x * x, [-1]))
        case _:
            raise Error(f"attribute 'norm' cannot be {norm!r}")
    return (x / where(size.equal(0), 1, size)).cast(FLOAT32)


@ml_operator("Binarizer")
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return (common.reals(x) > threshold).cast(x.dtype)


@ml_operator("Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    is_real = x.dtype in FLOATS
    imputed = imputed_value_floats if is_real else imputed_value_int64s
    if not imputed:
        raise Error(f"attribute 'imputed_value_{'floats' if is_real else 'int64s'}' is missing")
    replaced = constant(replaced_value_float if is_real else replaced_value_int64, x.dtype)
    return where(_matches(x, replaced), _by_feature(imputed, x), x)


@ml_operator("OneHotEncoder")
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), zeros: int = 1, builder: trace.Builder
) -> Tensor:
    if not cats_int64s:
        raise Error("attribute 'cats_int64s' is missing")
    hot = x.cast(INT64).unsqueeze([x.rank]).equal(constant(cats_int64s, INT64))
    if not zeros:
        fail_if(builder, ~reduce("max", hot, [-1]), "index_out_of_range")
    return hot.cast(FLOAT32)


@ml_operator("LabelEncoder", since=2)
def label_encoder(
    x: Tensor,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    keys_floats: Sequence[float] | None = None,
    keys_int64s: Sequence[int] | None = None,
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] | None = None,
    values_int64s: Sequence[int] | None = None,
    values_strings: Sequence[str] | None = None,
    values_tensor: Array | None = None,
) -> Tensor:
    keys = _one_of("keys", keys_floats, keys_int64s, None, keys_tensor)
    values = _one_of("values", values_floats, values_int64s, values_strings, values_tensor)
    by_kind = {"f": default_float, "U": default_string}
    default = by_kind.get(values.dtype.kind, default_int64)
    return _mapped(x, keys, values, default if default_tensor is None else default_tensor.flat[0])


@ml_operator("LabelEncoder")
def label_encoder_by_place(
    x: Tensor,
    *,
    classes_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    places = np.arange(len(classes_strings))
    return _mapped(x, places, np.array(classes_strings, str), default_string)


@ml_operator("CategoryMapper")
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    """From numbers to strings, so `default_int64`, which is for the other way, has no effect."""
    return _mapped(x, np.array(cats_int64s, INT64), np.array(cats_strings, str), default_string)


@ml_operator("ArrayFeatureExtractor")
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    x = x.unsqueeze([0]) if x.rank == 1 else x
    return take(x, arrange.reshape(indices, [indices.size]), x.axis(-1))


@ml_operator("FeatureVectorizer")
def feature_vectorizer(*parts: Tensor, inputdimensions: Sequence[int] = ()) -> Tensor:
    """Each part is cut, or filled with zeros, to its stated width."""
    if len(inputdimensions) != len(parts) or min(inputdimensions) < 0:
        raise Error(f"attribute 'inputdimensions' must hold {len(parts)} width(s)")
    columns = []
    for part, width in zip(parts, inputdimensions, strict=True):
        part = arrange.flatten(part.cast(FLOAT32), int(part.rank > 1))
        part = part.narrow(1, 0, sizes.minimum(part.shape[1], width))
        part = arrange.pad(part, (0, 0), (0, width - part.shape[1]), constant(0, FLOAT32))
        columns.append(part)
    return arrange.concat(columns, 1)


@ml_operator("ZipMap")
def zip_map(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    builder: trace.Builder,
) -> Tensor:
    """A module has no maps to give, and each sample's would have the same keys."""
    labels = common.class_labels(classlabels_int64s, classlabels_strings)
    x = common.samples(x)
    shown = ", ".join([*map(repr, labels[:8]), *["..."] * (len(labels) > 8)])
    builder.note(f"its maps become a tensor with a column for each class: {shown}")
    return arrange.fitted("its input", x, (x.shape[0], len(labels)))


def _by_feature(values: Sequence[float], x: Tensor) -> Tensor:
    """One value for each feature, or one for all."""
    return stretch(constant(values[0] if len(values) == 1 else values, x.dtype), x.shape)


def _matches(a: Tensor, b: Tensor) -> Tensor:
    """Equality, with NaN equal to itself."""
    return a.equal(b) | (~a.equal(a) & ~b.equal(b)) if a.dtype in FLOATS else a.equal(b)


def _mapped(x: Tensor, keys: Array, values: Array, default: object) -> Tensor:
    """Of two equal keys, the later counts."""
    if keys.dtype.kind == "U" or x.dtype.kind == "U":
        raise Error("keys that are strings are not supported")
    if len(keys) != len(values):
        raise Error(f"it has {len(keys)} keys and {len(values)} values")
    hits = _matches(x.unsqueeze([x.rank]), Tensor.of(keys))
    last_hit = reduce("max", where(hits, arange(len(keys)) + 1, 0), [-1]).pick(-1, 0)
    places = apply("max", last_hit, 0)  # There may be no keys at all.
    if values.dtype.kind == "U":
        return labelled(places, [str(default), *values.tolist()])
    return take(Tensor.of(np.insert(values, 0, np.asarray(default))), places, 0)


def _one_of(
    prefix: str,
    floats: Sequence[float] | None,
    integers: Sequence[int] | None,
    strings: Sequence[str] | None,
    tensor: Array | None,
) -> Array:
    forms = ((floats, FLOAT32), (integers, INT64), (strings, np.dtype(str)), (tensor, None))
    given = [np.asarray(values, dtype) for values, dtype in forms if values is not None]
    if len(given) != 1:
        raise Error(f"it must have one attribute '{prefix}_*', not {len(given)}")
    return given[0].ravel()
