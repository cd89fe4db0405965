"""Columns of text for a terminal."""

from collections.abc import Container, Iterable, Sequence


def table(rows: Iterable[Sequence[str]], right: Container[int] = ()) -> str:
    """Indented and aligned, the columns in `right` to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]

    def line(row: list[str]) -> str:
        padded = (
            cell.rjust(width) if index in right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        return f"  {'  '.join(padded)}".rstrip()

    return "\n".join(map(line, cells))


def printable(text: str) -> str:
    """A model's names may hold anything, and a terminal obeys control characters."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
