"""Sizes as the labels of calls show them."""

from onnc_wasm.ir.sizes import Size


def by(*extents: Size) -> str:
    return "x".join(str(n) if isinstance(n, int) else f"({n})" for n in extents)


def products(count: Size, rows: Size, depth: Size, columns: Size) -> str:
    return ("" if count == 1 else f"{by(count)} x ") + by(rows, depth, columns)
