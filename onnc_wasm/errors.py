"""The exception that every refusal derives from."""

import contextlib
import shlex
from collections.abc import Container, Iterator


class Error(Exception):
    """A refusal whose message is complete: the command line prints it and exits with 1."""


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Puts what a refusal is about in front of its message."""
    try:
        yield
    except Error as error:
        error.args = (f"{subject}: {error}",)
        raise


def check_choice(attribute: str, value: object, choices: Container[object]) -> None:
    if value not in choices:
        raise Error(f"attribute {attribute!r} cannot be {value!r}")


def hint(flag: str, value: str) -> str:
    """A flag for a message, such that a shell and then argparse take it as it stands."""
    return f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
