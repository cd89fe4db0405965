"""The `onnc-wasm` command. Each subcommand is a module with `register(commands)`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from onnc_wasm import __version__
from onnc_wasm.errors import Error

COMMANDS: tuple[str, ...] = (
    "build",
    "bundle",
    "run",
    "verify",
    "inspect",
    "profile",
    "bench",
    "quantize",
    "detect",
    "edit",
    "onnc",
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit codes: 0, 1 for a refusal or a failed check, 2 for wrong usage."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As stderr does, where it would raise.
    # Importing every command takes longer than some of them take to run.
    named = [name for name in arguments[:1] if name in COMMANDS]
    options = _parser(named or COMMANDS).parse_args(arguments)
    try:
        return options.handler(options) or 0
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python must not try to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"error: {place}{error.strerror or error}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1


def _parser(names: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="onnc-wasm", description="Compile ONNX models to WebAssembly, and run them."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names:
        importlib.import_module(f"{__name__}.{name}").register(commands)
    return parser
