"""Broadcasting along one axis, where a size that varies may turn out to be 1.

Exporters give one size several names, and allowing for a 1 there would cost most models all their
fusion. So two sizes that are open, or that both come from the inputs' shapes, are first taken to be
equal. An open build has a second version of the model for the runs in which they are not.
"""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower import trace


def common_extent(a: Size, b: Size, complaint: str) -> Size:
    if a == b or 1 in (a, b):
        return b if a == 1 else a
    firm = [extent for extent, other in ((a, b), (b, a)) if not _stretches(extent, other)]
    common = min(firm, key=_complexity) if firm else sizes.broadcast(a, b)
    if any(map(_may_be_one, firm)):
        trace.builder_of(a, b).has_speculated = True
    for extent in (a, b):
        require_stretches(extent, common, complaint)
    return common


def require_stretches(have: Size, want: Size, complaint: str) -> None:
    if _stretches(have, want):
        # Where it is 1, it stands for what is wanted.
        trace.require_equal(want, sizes.broadcast(have, want, ordered=True), complaint)
    elif have not in (1, want):
        trace.builder_of(have, want).has_speculated |= _may_be_one(have)
        trace.require_equal(want, have, complaint)


def stretched_stride(stride: Size, have: Size, want: Size) -> Size:
    return stride * sizes.clamp(have - 1, 0, 1) if _stretches(have, want) else stride


def _stretches(have: Size, want: Size) -> bool:
    if have == want or not _may_be_one(have):
        return False
    if isinstance(want, int) or sizes.high(have) == 1 or not trace.builder_of(have).speculates:
        return True
    given = all(symbol.given for size in (have, want) for symbol in sizes.symbols(size))
    return not (given or sizes.is_open(have) or sizes.is_open(want))


def _may_be_one(extent: Size) -> bool:
    return not isinstance(extent, int) and sizes.low(extent) <= 1 <= sizes.high(extent)


def _complexity(extent: Size) -> int:
    return 0 if isinstance(extent, int) else len(str(extent))
