"""Preparing features, and handing back results."""

from collections.abc import Sequence

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import FLOAT32, FLOATS, INT32, INT64, STRING, Array
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import arrange
from onnc_wasm.lower.algebra.indexing import take
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, arange, constant, stretch, where
from onnc_wasm.lower.control.branches import fail_if
from onnc_wasm.lower.nodes import labels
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
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    zeros: int = 1,
    builder: trace.Builder,
) -> Tensor:
    is_text = labels.element_type(x) == STRING
    if not (cats_strings if is_text else cats_int64s):
        raise Error(f"attribute 'cats_{'strings' if is_text else 'int64s'}' is missing")
    if is_text:
        x, categories = _word_places(builder, x, cats_strings), arange(len(cats_strings), INT32) + 1
    else:
        x, categories = x.cast(INT64), constant(cats_int64s, INT64)
    hot = x.unsqueeze([x.rank]).equal(categories)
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
    keys_strings: Sequence[str] | None = None,
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] | None = None,
    values_int64s: Sequence[int] | None = None,
    values_strings: Sequence[str] | None = None,
    values_tensor: Array | None = None,
    builder: trace.Builder,
) -> Tensor:
    keys = _one_of("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _one_of("values", values_floats, values_int64s, values_strings, values_tensor)
    by_kind = {"f": default_float, "U": default_string}
    default = by_kind.get(values.dtype.kind, default_int64)
    default = default if default_tensor is None else default_tensor.flat[0]
    return _mapped(builder, x, keys, values, default)


@ml_operator("LabelEncoder")
def label_encoder_by_place(
    x: Tensor,
    *,
    classes_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
    builder: trace.Builder,
) -> Tensor:
    return category_mapper(
        x,
        cats_int64s=range(len(classes_strings)),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
        builder=builder,
    )


@ml_operator("CategoryMapper")
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
    builder: trace.Builder,
) -> Tensor:
    numbers, strings = np.array(cats_int64s, INT64), np.array(cats_strings, str)
    if labels.element_type(x) == STRING:
        return _mapped(builder, x, strings, numbers, default_int64)
    return _mapped(builder, x, numbers, strings, default_string)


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
    classes = common.class_labels(classlabels_int64s, classlabels_strings)
    x = common.samples(x)
    shown = ", ".join([*map(repr, classes[:8]), *["..."] * (len(classes) > 8)])
    builder.note(f"its maps become a tensor with a column for each class: {shown}")
    return arrange.fitted("its input", x, (x.shape[0], len(classes)))


def _by_feature(values: Sequence[float], x: Tensor) -> Tensor:
    """One value for each feature, or one for all."""
    return stretch(constant(values[0] if len(values) == 1 else values, x.dtype), x.shape)


def _matches(a: Tensor, b: Tensor) -> Tensor:
    """Equality, with NaN equal to itself."""
    return a.equal(b) | (~a.equal(a) & ~b.equal(b)) if a.dtype in FLOATS else a.equal(b)


def _mapped(
    builder: trace.Builder, x: Tensor, keys: Array, values: Array, default: object
) -> Tensor:
    """Of two equal keys, the later counts."""
    if len(keys) != len(values):
        raise Error(f"it has {len(keys)} keys and {len(values)} values")
    if keys.dtype.kind == "U":
        places = _word_places(builder, x, keys.tolist())
    elif labels.element_type(x) == STRING:
        raise Error(f"its input is strings, and its keys are {keys.dtype}")
    else:
        hits = _matches(x.unsqueeze([x.rank]), Tensor.of(keys))
        last_hit = reduce("max", where(hits, arange(len(keys)) + 1, 0), [-1]).pick(-1, 0)
        places = apply("max", last_hit, 0)  # There may be no keys at all.
    if values.dtype.kind == "U":
        return labels.labelled(places, [str(default), *values.tolist()])
    return take(Tensor.of(np.insert(values, 0, np.asarray(default))), places, 0)


def _word_places(builder: trace.Builder, x: Tensor, keys: Sequence[str]) -> Tensor:
    """Each string's last place among the keys, counted from 1, or else 0."""
    indices = labels.word_indices(builder, keys)
    # The table spans the keys' indices, with a 0 at each end for all that lie beyond.
    before = min(indices.tolist(), default=0) - 1
    table = np.zeros(indices.max(initial=before) - before + 2, INT32)
    np.maximum.at(table, indices - before, np.arange(len(keys)) + 1)
    rows = apply("max", labels.as_words(builder, x) - before, 0)
    return take(Tensor.of(table), apply("min", rows, len(table) - 1), 0)


def _one_of(
    prefix: str,
    floats: Sequence[float] | None,
    integers: Sequence[int] | None,
    strings: Sequence[str] | None,
    tensor: Array | None,
) -> Array:
    forms = ((floats, FLOAT32), (integers, INT64), (strings, STRING), (tensor, None))
    given = [np.asarray(values, dtype) for values, dtype in forms if values is not None]
    if len(given) != 1:
        raise Error(f"it must have one attribute '{prefix}_*', not {len(given)}")
    return given[0].ravel()
