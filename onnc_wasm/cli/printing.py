"""Prints text that comes from users' files."""

import sys


def show(text: object) -> None:
    """Escapes what the terminal's encoding lacks, where `print` would raise."""
    encoding = sys.stdout.encoding or "utf-8"
    print(str(text).encode(encoding, "backslashreplace").decode(encoding))
