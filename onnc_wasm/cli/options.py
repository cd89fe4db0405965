"""What the commands share: the flags that say how to compile, and the types of arguments."""

from __future__ import annotations

import argparse
import json
import math
import re
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from onnc_wasm.errors import Error
from onnc_wasm.limits import LOOP_LIMIT

if TYPE_CHECKING:
    from onnc_wasm.reader.bindings import Extent

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Handler: TypeAlias = Callable[[argparse.Namespace], int | None]  # None is the exit code 0.


def add_command(
    commands: Commands, name: str, handler: Handler, summary: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=handler)
    return parser


def add_binding_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sizes and values")
    for flag, kind, form, help_text in (
        (
            "--dim",
            _dim,
            "NAME=N|NAME=LOW..HIGH",
            "fix a named size, or let it vary; LOW.. has no bound",
        ),
        ("--shape", _shape, "INPUT=1x3x224x224", "give an input's shape; an axis may be LOW..HIGH"),
        ("--const", _const, "INPUT=VALUE", "fix an input to a number or a JSON list"),
    ):
        group.add_argument(
            flag, type=kind, action="append", default=[], metavar=form, help=help_text
        )
    group.add_argument(
        "--output",
        dest="output_values",
        action="append",
        default=[],
        metavar="VALUE",
        help="end the model at this value",
    )
    group.add_argument(
        "--loop-limit",
        type=int,
        default=LOOP_LIMIT,
        metavar="N",
        help="room for this many iterations of a loop of unknown length (default %(default)s)",
    )
    parser.add_argument(
        "--plugin",
        type=_plugin,
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this file first, so that it can register operators",
    )


def add_shape_flag(parser: argparse.ArgumentParser) -> None:
    """For a command that settles nothing else."""
    form, help_text = "INPUT=1x3x224x224", "the shape of an input that declares none"
    parser.add_argument(
        "--shape", type=_shape, action="append", default=[], metavar=form, help=help_text
    )


def add_part_size_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--part-size",
        type=byte_count,
        metavar="SIZE",
        help="split the weights into files of at most this size, such as 25MiB",
    )


def add_at_flag(parser: argparse.ArgumentParser, help_text: str) -> None:
    parser.add_argument(
        "--at", type=named_size, action="append", default=[], metavar="NAME=N", help=help_text
    )


def bindings(options: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `build`."""
    return {
        "dims": dict(options.dim),
        "shapes": dict(options.shape),
        "consts": dict(options.const),
        "outputs": options.output_values,
        "loop_limit": options.loop_limit,
    }


def add_state_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("state").add_argument
    flag(
        "--state",
        type=_assignment,
        action="append",
        default=[],
        metavar="OUTPUT=INPUT",
        help="keep an output in the module, to feed an input on the next run; * is any text",
    )
    flag(
        "--last",
        action="append",
        default=[],
        metavar="OUTPUT",
        help="compute this output for the last position only",
    )


def state(options: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `build`."""
    ties = dict(options.state)
    for output, name in options.state:
        if ties[output] != name:
            raise Error(f"--state ties {output!r} to both {name!r} and {ties[output]!r}")
    return {"state": ties, "last": options.last}


def add_tuning_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("optimisation")
    group.add_argument(
        "--no-winograd",
        dest="winograd",
        action="store_false",
        help="convolve directly: slower, with less memory and a little less rounding error",
    )
    group.add_argument(
        "--no-optimize", dest="optimize", action="store_false", help="fuse nothing, to find a fault"
    )
    add_products_flag(group)


def add_products_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--products",
        choices=("int16",),
        help="compute large matrix products in 16 bits: faster, and about as exact as float16",
    )


def tuning(options: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `build`."""
    return {
        "winograd": options.winograd,
        "optimize": options.optimize,
        "products": options.products,
    }


def compiling(options: argparse.Namespace) -> dict[str, Any]:
    return bindings(options) | tuning(options)


def number(text: str) -> float:
    """A decimal or a ratio of two, such as 1/127.5."""
    try:
        top, slash, bottom = text.partition("/")
        value = float(top) / float(bottom if slash else 1)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number")
    return value


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(number, text.strip("[]()").replace(",", " ").split() or [text]))


def fraction(text: str) -> float:
    if not 0 <= (value := number(text)) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 1")
    return value


def positive_integer(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def byte_count(text: str) -> int:
    """A kB is 1000 bytes, and a KiB 1024."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kmg])(i?))?b?", text.lower())
    if match is None or not 1 <= (count := float(match[1]) * _unit(match[2], match[3])) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 100MB or 25MiB")
    return int(count)


def _unit(prefix: str | None, binary: str | None) -> int:
    return int((1024 if binary else 1000) ** " kmg".index(prefix or " "))


def divisors(text: str) -> tuple[float, ...]:
    if 0 in (values := numbers(text)):
        raise argparse.ArgumentTypeError("a deviation cannot be 0")
    return values


def _plugin(path: str) -> Path:
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"{path!r} is not a file")
    try:
        runpy.run_path(path)
    except Exception as error:
        raise argparse.ArgumentTypeError(f"{path} failed: {error!r}") from None
    return Path(path)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value.strip()


def _extent(text: str) -> Extent:
    match = re.fullmatch(r"\s*([0-9]+)(?:\.\.([0-9]*))?\s*", text)
    if match is None:
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither a size nor a range such as 1..512 or 1.."
        )
    return (
        int(match[1]) if match[2] is None else (int(match[1]), int(match[2]) if match[2] else None)
    )


def _dim(text: str) -> tuple[str, Extent]:
    name, value = _assignment(text)
    return name, _extent(value)


def named_size(text: str) -> tuple[str, int]:
    name, value = _assignment(text)
    if not value.isdecimal():
        raise argparse.ArgumentTypeError(f"{value!r} is not a size")
    return name, int(value)


def _shape(text: str) -> tuple[str, tuple[Extent, ...]]:
    name, value = _assignment(text)
    axes = value.strip("[]()")
    return name, tuple(map(_extent, re.split("[xX,]", axes))) if axes else ()


def _const(text: str) -> tuple[str, Any]:
    name, value = _assignment(text)
    try:
        return name, json.loads(
            f"[{value}]" if "," in value and "[" not in value else value.lower()
        )
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{value!r} is not a number, true, false or a list"
        ) from None
