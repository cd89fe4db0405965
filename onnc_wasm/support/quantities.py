"""Amounts as people read them: three figures, in powers of ten."""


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
