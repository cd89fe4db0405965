"""The call for attention."""

from onnc_wasm.ir import formula as formulas
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import Access, Argument, BlockFormula, KernelCall, Routine
from onnc_wasm.ir.formula import Apply, Formula, Literal, Operand
from onnc_wasm.ir.primitives import Attention
from onnc_wasm.ir.view import View
from onnc_wasm.kernels import policy
from onnc_wasm.kernels.arguments import Struct, gemm_label
from onnc_wasm.kernels.selection import Selection, calls_for

# The axes of the kernel's queries: those of the groups, a group's heads, and a head's rows.
AXES = Attention.MAX_BATCH_AXES + 2


@calls_for.register
def attention_calls(attention: Attention, selection: Selection) -> list[KernelCall]:
    attention = _in_groups(attention)
    *extents, keys, key_width = attention.key.shape
    value_width = attention.value.shape[-1]
    operands = formulas.views(attention.score)
    arguments: Struct = {
        **{name: _array(getattr(attention, name)) for name in ("query", "key", "value")},
        "sinks": _array(attention.sinks),
        "muted": _array(attention.muted),
        "extents": attention.output.shape[:AXES],
        "keys": keys,
        "key_width": key_width,
        "value_width": value_width,
        "scale": attention.scale,
        "zeroes_nan": attention.zeroes_nan,
    }
    if attention.score != Attention.PRODUCT:
        arguments |= {
            "along_rows": _along(attention.score, AXES - 1),
            "along_keys": _along(attention.score, AXES),
            "operands": tuple(map(_array, operands)) or None,
            "is_monotonic": bool(operands) and _is_monotonic(attention.score),
        }
    heads, rows = sizes.product(extents[:-1]), extents[-1]
    flops = 2 * heads * rows * keys * (key_width + value_width)
    call = KernelCall(
        Routine("attention", "float/attention.h"),
        {"output": _array(attention.output)},
        arguments,
        f"attention {gemm_label(heads, rows, key_width, keys)}",
        flops,
        policy.is_parallel(flops),
        4 * _scratch_floats(sizes.high(key_width), sizes.high(value_width), selection),
    )
    return [call]


def _in_groups(attention: Attention) -> Attention:
    """With `AXES` leading axes. Keys and values repeat along the last two."""
    *batch, rows = range(attention.output.rank - 1)
    batch = [axis for axis in batch if attention.output.shape[axis] != 1]
    shared = [a for a in batch if attention.key.strides[a] == attention.value.strides[a] == 0]
    members = shared[-1:]
    groups = [axis for axis in batch if axis not in members]
    dropped = set(range(rows)) - set(batch)

    def arranged(view: View) -> View:
        view = view.permute([*dropped, *groups, *members, *range(rows, view.rank)])
        return view.squeeze(range(len(dropped))).unsqueeze(
            range(len(groups), AXES - 1 - len(members))
        )

    return attention.replace_views(arranged)


def _array(view: View | None) -> Argument:
    """An `onnc_attention_array`. Along a width, the stride is 1 and goes unread."""
    if view is None:
        return None
    return {
        "data": view,
        "element_bytes": view.dtype.itemsize,
        "strides": view.strides[:AXES],
        "key_stride": view.strides[AXES],
    }


def _along(score: Formula, axis: int) -> BlockFormula:
    """With its innermost loop along that axis of the scores."""
    views = formulas.views(score)
    numbers = {view: Operand(view.dtype, number) for number, view in enumerate(views, 1)}
    strides = (view.strides[axis] for view in views)
    known = (stride if isinstance(stride, int) and stride in (0, 1) else None for stride in strides)
    operands = (
        Access(view.dtype, (None, stride)) for view, stride in zip(views, known, strict=True)
    )
    return BlockFormula(formulas.substitute(score, numbers.__getitem__), tuple(operands))


def _is_monotonic(score: Formula) -> bool:
    """Whether it never falls as the product rises."""

    def is_fixed(part: Formula) -> bool:
        return Attention.PRODUCT not in formulas.walk(part)

    match score:
        case Apply(_, "add" | "max" | "at_least" | "tanh", parts) if not is_fixed(score):
            return all(map(_is_monotonic, parts))
        case Apply(_, "where", (fixed, *parts)) | Apply(_, "sub", (*parts, fixed)) if is_fixed(
            fixed
        ):
            return all(map(_is_monotonic, parts))
        case Apply(_, "mul" | "div", (part, Literal() as factor)) if factor.value > 0:
            return _is_monotonic(part)
    return score == Attention.PRODUCT or is_fixed(score)


def _scratch_floats(key_width: int, value_width: int, selection: Selection) -> int:
    """A block of many rows. After it lies one of few, or the splatted operand of a tile as high."""
    target = selection.target
    (queries, keys), (few, few_keys), lanes = (
        target.attention_block,
        target.attention_few,
        target.widened.lanes,
    )
    widths = sum(-(-width // lanes) * lanes for width in (key_width, value_width))
    return (keys + widths) * queries + few * max((keys + widths) * lanes, few_keys + widths)
