"""Broadcasting along one axis, where a size that varies may turn out to be 1.

Two sizes that both come from the inputs' shapes are only ever required to be equal. Exporters often
give one size several names, and allowing for a 1 there would cost such models all their fusion.
"""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower import trace


def common_extent(a: Size, b: Size, complaint: str) -> Size:
    if a == b or 1 in (a, b):
        return b if a == 1 else a
    if _may_stretch(a, b) and _may_stretch(b, a):
        high = max(sizes.high(a), sizes.high(b))
        # This is `a` if that is above 1. Else it is `a * b`, which is `b` or 0.
        common = trace.found_size(a + (1 - _moves(a)) * a * (b - 1), 0, high)
    else:
        common = b if _may_stretch(a, b) or isinstance(b, int) else a
    for extent in (a, b):
        require_stretches(extent, common, complaint)
    return common


def require_stretches(have: Size, want: Size, complaint: str) -> None:
    if _may_stretch(have, want):
        trace.require_equal(0, (have - 1) * (have - want), complaint)
    elif have != 1:
        trace.require_equal(have, want, complaint)


def stretched_stride(stride: Size, have: Size, want: Size) -> Size:
    return stride * _moves(have) if _may_stretch(have, want) else stride


def _may_stretch(have: Size, want: Size) -> bool:
    if isinstance(have, int) or have == want or not sizes.low(have) <= 1 <= sizes.high(have):
        return False
    symbols = [*sizes.symbols(have), *sizes.symbols(want)]
    return isinstance(want, int) or not all(symbol.given for symbol in symbols)


def _moves(extent: Size) -> Size:
    """1 if an axis has more than one place, else 0."""
    return sizes.clamp(extent - 1, 0, 1)
