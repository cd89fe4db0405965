"""The settings under which templates of source code are filled."""

from pathlib import Path

import jinja2


def for_code(folder: Path) -> jinja2.Environment:
    """A tag on a line of its own leaves no blank line, and a missing value is an error."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
