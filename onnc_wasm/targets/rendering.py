"""Fills the templates. A model's text reaches them only through the filters `js` and `c`."""

import functools
import json
import shlex
from pathlib import Path

import jinja2

from onnc_wasm.artifact import abi
from onnc_wasm.artifact.manifest import Port
from onnc_wasm.support import templates


def render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.jinja").render(values)


def _c_string(text: str) -> str:
    """Octal escapes have a fixed length, and leave no trigraph, quote or end of a comment."""
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\?*' else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(escaped)}"'


def _js_string(text: str) -> str:
    """Safe inside a <script> element. Letters stay as they are: Vite reads a path's escapes raw."""
    return json.dumps(text, ensure_ascii=not text.isprintable()).replace("<", "\\u003c")


def _summary(port: Port) -> str:
    return f"{port.name} ({port.dtype} [{', '.join(map(str, port.shape))}])"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = templates.for_code(Path(__file__).parent / "templates")
    environment.filters |= {"c": _c_string, "js": _js_string, "summary": _summary}
    environment.globals["messages"] = list(abi.MESSAGES.values())
    environment.globals["quote"] = shlex.quote
    return environment
