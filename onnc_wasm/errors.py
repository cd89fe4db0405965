"""The exception that every refusal derives from."""

import shlex


class Error(Exception):
    """A refusal whose message is complete: the command line prints it and exits with 1."""


def hint(flag: str, value: str) -> str:
    """A flag for a message, such that a shell and then argparse take it as it stands."""
    return f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
