"""Runs the `onnc-wasm` command, within this process for speed."""

import contextlib
import io
from dataclasses import dataclass

from onnc_wasm.cli import main


@dataclass(frozen=True)
class Outcome:
    code: int
    out: str
    err: str


def attempt(*arguments: object) -> Outcome:
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as ending:
            code = ending.code
    return Outcome(code, out.getvalue(), err.getvalue())


def succeed(*arguments: object) -> str:
    """What the command prints."""
    outcome = attempt(*arguments)
    assert outcome.code == 0, outcome.out + outcome.err
    return outcome.out


def fail(*arguments: object) -> str:
    """The command's refusal."""
    outcome = attempt(*arguments)
    assert (outcome.code, outcome.err[:7]) == (1, "error: "), outcome.out + outcome.err
    return outcome.err
