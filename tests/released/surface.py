"""What users can name: Python's functions and classes, the command's flags, the loader's API.

Each is one line, so that a later version is compatible if it still has every line of a release.
"""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from onnc_wasm import cli
from tests.support import node

PACKAGES = ("backend", "detect", "edit", "extend", "host", "inspection", "quantize", "verify")
_OPERATORS = "call enter exit add sub mul truediv radd rsub rmul rtruediv neg lt le gt ge"
# Of a Tensor, docs/extending.md promises only these.
_OF_TENSOR = """
    dtype shape rank size equal cast permute move_axis narrow pick squeeze unsqueeze expand
"""


def python() -> Iterator[str]:
    for name in ("onnc_wasm", *(f"onnc_wasm.{package}" for package in PACKAGES)):
        module = importlib.import_module(name)
        for member in module.__all__:
            yield from _describe(f"{name}.{member}", getattr(module, member))


def _describe(name: str, value: object) -> Iterator[str]:
    yield name
    if inspect.isclass(value):
        yield from _members(name, value)
    elif callable(value):
        yield from _parameters(name, value)


def _members(name: str, kind: type) -> Iterator[str]:
    if issubclass(kind, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:-1])
        return
    members = {member for member in dir(kind) if not member.startswith("_")}
    if dataclasses.is_dataclass(kind):
        members |= {field.name for field in dataclasses.fields(kind)}
    if kind.__name__ == "Tensor":
        members &= set(_OF_TENSOR.split())
    elif kind.__name__ != "Model":  # Only `load` makes one.
        yield from _parameters(name, kind)
    operators = (f"__{word}__" for word in _OPERATORS.split())
    members |= {word for word in operators if inspect.isfunction(getattr(kind, word, None))}
    for member in sorted(members):
        yield f"{name}.{member}"
        if inspect.isfunction(method := getattr(kind, member, None)) and member[0] != "_":
            yield from _parameters(f"{name}.{member}", method)


def _parameters(name: str, function: object) -> Iterator[str]:
    parameters = [it for it in inspect.signature(function).parameters.values() if it.name != "self"]
    needed = []
    for place, it in enumerate(parameters):
        if it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
            yield f"{name}({'*' if it.kind == it.VAR_POSITIONAL else '**'})"
            continue
        if it.default is it.empty:
            needed.append(it.name)
        default = "" if it.default is it.empty else f"={_literal(it.default)}"
        if it.kind != it.POSITIONAL_ONLY:
            yield f"{name}({it.name}{default})"
        if it.kind != it.KEYWORD_ONLY:
            yield f"{name}({place}: {it.name})"
    yield f"{name} needs only ({', '.join(needed)})"


def _literal(value: object) -> str:
    is_plain = isinstance(value, bool | int | float | str | tuple | list | None)
    return repr(value) if is_plain else "..."


def command() -> Iterator[str]:
    patch = mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True)
    with patch as print_help, contextlib.suppress(SystemExit):
        cli.main(["--help"])
    return _arguments("onnc-wasm", print_help.call_args.args[0])


def _arguments(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, subparser in action.choices.items():
                yield from _arguments(f"{name} {word}", subparser)
            continue
        for flag in action.option_strings or [f"#{positionals.index(action)}"]:
            repeats = ", repeated" if isinstance(action, argparse._AppendAction) else ""
            yield f"{name} {flag} takes {1 if action.nargs is None else action.nargs}{repeats}"
            yield from (f"{name} {flag} {choice}" for choice in action.choices or ())
            if action.nargs != 0 and action.default not in (None, [], ()):
                yield f"{name} {flag} is by default {_literal(action.default)}"
    flags = [it.option_strings[-1] for it in parser._actions if it.option_strings and it.required]
    yield f"{name} needs only the flags ({', '.join(flags)})"


def loader(folder: Path) -> Iterator[str]:
    """`folder` is a build with threads, whose sizes are fixed."""
    script = """
        const module = await import(loader), lines = [];
        const list = (name, value) => Object.entries(value).forEach(
          ([key, member]) => lines.push(`${name}.${key}: ${typeof member}`));
        const options = new Proxy({}, { get: (_, key) => void lines.push(`load({ ${key} })`) });
        const model = await module.load(options);
        list("module", module);
        list("model", model);
        list("model.inputs[0]", model.inputs[0]);
        list("views", model.views());
        return lines;
    """
    lines = node.evaluate(script, loader=node.loader_of(folder).as_uri())
    yield from (f"loader {line}" for line in lines)
    (types,) = folder.glob("*.d.mts")
    exported = re.findall(r"^export (?:type|interface|function) (\w+)", types.read_text(), re.M)
    yield from (f"loader declares {name}" for name in exported)
