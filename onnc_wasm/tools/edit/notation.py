"""Types, shapes and values as the command line spells them."""

import ast
import re
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnc_wasm.errors import Error

_WORD = re.compile(r"""("[^"]*"|'[^']*')|[^\s,\[\]()]+""")
_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_TYPE_ALIASES: dict[str, Any] = {"string": str, "float": np.float32, "bfloat16": ml_dtypes.bfloat16}


def parse_dtype(text: str) -> np.dtype[Any]:
    name = re.sub(r"^(np|numpy)\.", "", text)
    try:
        dtype: np.dtype[Any] = np.dtype(_TYPE_ALIASES.get(name, name))
    except (TypeError, ValueError, SyntaxError):
        raise Error(f"{text!r} is not a type; use numpy's names, such as float32") from None
    return dtype


def parse_shape(text: str) -> list[int | str | None]:
    """`[1,3,224,224]`, `1,3,224,224` or `1x3x224x224`. A word names a size; -1 leaves it open."""
    if re.fullmatch(r"\d+(x\d+)+", text):
        text = text.replace("x", ",")
    words = _words(text)
    if words.ndim > 1 or any(re.match(r"-?[\d.]", w) and not _is_size(w) for w in words.ravel()):
        raise Error(f"{text!r} is not a shape; write it as [1,3,224,224]")
    return [
        None if word in ("-1", "None") else int(word) if _is_size(word) else word
        for word in words.ravel().tolist()
    ]


def parse_value(text: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A number, some text, or lists of them in brackets."""
    if dtype.kind == "U":
        return _words(text) if text.startswith("[") else np.array(text)
    words = _words(text)
    try:
        if dtype.kind == "b":
            values: list[Any] = [_TRUTH[word.lower()] for word in words.ravel()]
        else:
            values = [int(word) if dtype.kind in "iu" else float(word) for word in words.ravel()]
        return np.array(values, dtype).reshape(words.shape)
    except (KeyError, ValueError, OverflowError):
        raise Error(f"{text!r} is not a value of type {dtype.name}") from None


def _is_size(word: str) -> bool:
    return word == "-1" or word.isdecimal()


def _words(text: str) -> NDArray[np.str_]:
    """Quotes every word, so that Python reads the brackets and `inf` or `batch` need no quotes."""
    try:
        return np.array(ast.literal_eval(_WORD.sub(lambda m: m[1] or repr(m[0]), text)), str)
    except (SyntaxError, ValueError):
        raise Error(f"cannot read {text!r}; write lists as [[1,2],[3,4]]") from None
