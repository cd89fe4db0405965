"""Text for people: columns for a terminal, and amounts to three figures, in powers of ten."""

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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def bytes_text(count: float) -> str:
    return _scaled(count, "B")


def flops_text(count: float) -> str:
    return _scaled(count, "FLOP")


def seconds_text(seconds: float) -> str:
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:,.2f} s"


def _scaled(amount: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G"):
        if amount < 999.5:
            return f"{amount:.3g} {prefix}{unit}"
        amount /= 1000
    return f"{amount:,.1f} T{unit}"
