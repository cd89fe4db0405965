"""The pattern that finds attention: a product, a softmax of its result, and a product of that.

It starts at the second product and follows producers back. Every view that it meets is carried
over to one frame, `[*batch, row, key]`, so reshapes and transposes between the steps do not matter.
The steps that it looks through stay where they are, and go once nothing else reads them.
"""

import itertools
from dataclasses import replace

import numpy as np

from onnc_wasm.ir import formula as formulas
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import BOOL, FLOAT32, FLOAT64
from onnc_wasm.ir.formula import Apply, Formula, Literal
from onnc_wasm.ir.primitives import Attention, Combine, Epilogue, Map, MatMul, Reduce, Step
from onnc_wasm.ir.rebase import rebase
from onnc_wasm.ir.sizes import Shape, Size
from onnc_wasm.ir.view import View
from onnc_wasm.rewrite.engine import Dataflow, Pass, Rewrite
from onnc_wasm.rewrite.maps import MAX_PARTS

# A block's queries and sums must stay in the cache.
MAX_WIDTH = 1024
# How far back from the softmax the first product and the masks are looked for.
MAX_DEPTH = 24
# A mask is computed again for each head and layer. These cost next to nothing, and never fault.
CHEAP = frozenset(
    {"add", "sub", "mul", "neg", "abs", "min", "max", "at_least", "at_most", "cast", "where"}
    | {"equal", "less", "less_equal", "and", "or", "xor", "not"}
)
# Factors move onto the query only while that is far from any overflow.
MAX_FACTOR = 2.0**16
ZERO, ONE = Literal.of(0, FLOAT32), Literal.of(1, FLOAT32)

products = Pass()


class _TooCoarseError(Exception):
    """Some step sees an axis of the frame as several, as in this `frame`."""

    def __init__(self, frame: Shape) -> None:
        self.frame = frame


@products.around(MatMul)
def fuse_attention(flow: Dataflow, step: Step, mix: MatMul) -> Rewrite | None:
    """Scores that nothing else reads need never be in memory all at once."""
    frame = mix.left.shape
    while _is_plain(mix):
        try:
            attention = _Search(flow, step, frame).attention(mix)
            return Rewrite([step], _with_dense_operands(attention)) if attention else None
        except _TooCoarseError as finer:
            frame = finer.frame
    return None


def _is_plain(product: MatMul) -> bool:
    """Weights are better off packed, as a product has them."""
    is_bare = product.epilogue == Epilogue() and product.prologue is None
    return is_bare and product.right.buffer.data is None


def _with_dense_operands(attention: Attention) -> list[Map | Attention]:
    operands = attention.query, attention.key, attention.value
    strided = [view.unexpand() for view in operands if not view.is_contiguous_along(-1)]
    copies = [Map(View.empty(view.dtype, view.shape), view) for view in dict.fromkeys(strided)]
    dense = {copy.formula: copy.output for copy in copies}
    query, key, value = (dense.get(view.unexpand(), view).expand(view.shape) for view in operands)
    return [*copies, replace(attention, query=query, key=key, value=value)]


class _Search:
    """One attempt, in one frame. Queries, keys and values have their width as one more axis."""

    def __init__(self, flow: Dataflow, last: Step, frame: Shape) -> None:
        self.flow, self.last, self.frame = flow, last, frame
        self.seen: set[Step] = set()
        self.first: tuple[Step, View, View] | None = None  # That product, its queries and keys.
        self.formulas: dict[View, Formula] = {}

    def attention(self, mix: MatMul) -> Attention | None:
        width = mix.output.shape[3]
        rows = mix.right.unsqueeze([2]).expand((*mix.left.shape, width))
        weights = mix.left.try_reshape(self.frame)
        output = mix.output.try_reshape((*self.frame[:-1], width))
        values = rows.try_reshape((*self.frame, width))
        if weights is None or output is None or values is None:
            return None
        weights, muted = self.without_muting(self.source(weights))
        weights, zeroes_nan = self.without_nan_guard(weights)
        if (softmax := self.softmax(weights)) is None:
            return None
        scores, sinks = softmax
        score, scale = _without_scale(self.score(scores, MAX_DEPTH))
        if self.first is None or Attention.PRODUCT not in formulas.walk(score):
            return None
        product, queries, keys = self.first
        (query, query_scale), (key, key_scale) = self.origin(queries), self.origin(keys)
        value, _ = self.origin(values, may_scale=False)
        scale *= query_scale * key_scale
        query = query.squeeze([query.rank - 2])
        fused = Attention(output, query, key, value, scale, score, sinks, muted, zeroes_nan)
        widths = key.shape[-1], width
        fits = all(isinstance(each, int) and 0 < each <= MAX_WIDTH for each in widths)
        shares_keys = key.strides[-3] == value.strides[-3] == 0
        return fused if fits and shares_keys and self.is_private(product, fused) else None

    def without_muting(self, weights: View) -> tuple[View, View | None]:
        """ONNX's Attention gives zeros for the rows that its mask hides."""
        match self.made(weights):
            case Apply(_, "where", (View() as muted, zero, View() as rest)) if zero == ZERO:
                if muted.strides[-1] == 0:
                    return rest, muted
        return weights, None

    def without_nan_guard(self, weights: View) -> tuple[View, bool]:
        """PyTorch does so by `Where(IsNaN(p), 0, p)`."""
        match self.made(weights):
            case Apply(_, "where", (is_nan, zero, View() as rest)) if zero == ZERO:
                if self.made(self.argument(is_nan, "not")) == Apply(BOOL, "equal", (rest, rest)):
                    return rest, True
        return weights, False

    def softmax(self, weights: View) -> tuple[View, View | None] | None:
        """The scores, and what else has a share in each row's total."""
        match self.made(weights):
            case Apply(_, "div", (powers, total)):
                pass
            case Apply(_, "mul", (powers, inverse)):
                match self.made(inverse):
                    case Apply(_, "div", (one, total)) if one == ONE:
                        pass
                    case _:
                        return None
            case _:
                return None
        match self.made(self.argument(powers, "exp")):
            case Apply(_, "sub", (View() as scores, peak)) if self.reduced(peak, "max") == scores:
                pass
            case _:
                return None
        sinks = None
        match self.made(total):
            case Apply(_, "add", (total, share)):
                match self.made(self.argument(share, "exp")):
                    case Apply(_, "sub", (sink, other)) if other == peak:
                        sinks = _as_view(sink, self.frame)
                if sinks is None or sinks.strides[-1] != 0:
                    return None
        wide = self.reduced(self.argument(total, "cast"), "add")  # A long sum is in float64.
        is_exact = wide is not None and wide.dtype == FLOAT64
        terms = self.argument(wide, "cast") if is_exact else self.reduced(total, "add")
        return (scores, sinks) if terms == powers else None

    def score(self, view: View, depth: int) -> Formula:
        """In terms of the first product, and of what a mask of rows by keys is computed from."""
        if view not in self.formulas:
            self.formulas[view] = Attention.PRODUCT if self.is_product(view) else view
            made = self.made(view) if depth and view.strides[-1] != 0 else None
            if made is not None:
                whole = formulas.substitute(made, lambda part: self.score(part, depth - 1))
                parts = list(formulas.walk(whole))
                is_cheap = not isinstance(made, Apply) or made.operation in CHEAP
                # A mask gets half the room, so that the rest may still fit.
                room = (
                    1 if Attention.PRODUCT in parts else 0.5 * (is_cheap and view.strides[-2] != 0)
                )
                if len(parts) <= room * MAX_PARTS and (
                    len(formulas.views(whole)) <= room * Attention.MAX_OPERANDS
                ):
                    self.formulas[view] = whole
        return self.formulas[view]

    def is_product(self, scores: View) -> bool:
        """Only one counts. The result of any other is like a mask."""
        step = self.producer(scores)
        if step is None or not (isinstance(it := step.primitive, MatMul) and _is_plain(it)):
            return False
        shape = (*it.output.shape, it.left.shape[3])
        sides = it.left.unsqueeze([3]), it.right.move_axis(2, 3).unsqueeze([2])
        factors = []
        for side in (side.expand(shape) for side in sides):
            if (starts := self.carried(scores, it.output, side.squeeze([4]))) is None:
                return False
            strides = (*starts.strides, side.strides[4])
            factors.append(replace(starts, shape=(*self.frame, shape[4]), strides=strides))
        queries, keys = sorted(factors, key=lambda side: side.strides[-2] != 0)
        if self.first is None and queries.strides[-2] == 0:
            self.first = step, queries, keys
        return self.first == (step, queries, keys)

    def origin(self, view: View, may_scale: bool = True) -> tuple[View, float]:
        """An operand before it was scaled, or copied to repeat its heads, and the factor."""
        found, scale = (view, 1.0), 1.0
        while True:
            match self.made(view, splits_rows=False, through_copies=False):
                case View() as view:
                    pass
                case made if (
                    may_scale and (scaled := _scaling(made)) and isinstance(scaled[0], View)
                ):
                    view, scale = scaled[0], scale * scaled[1]
                case _:
                    return found
            if view.is_contiguous_along(-1):
                found = view, scale

    def is_private(self, product: Step, fused: Attention) -> bool:
        """Whether all that follows from the first product would go."""
        kept, pending = {view.buffer for view in fused.reads}, {product}
        followers: set[Step] = set()
        while pending:
            followers |= pending
            if not pending <= self.seen:
                return False
            buffers = {view.buffer for step in pending for view in step.primitive.writes}
            if kept & buffers or not all(map(self.flow.is_temporary, buffers)):
                return False
            pending = {step for b in buffers for step in self.flow.readers[b]}
            pending -= followers | {self.last}
        return True

    def producer(self, view: View) -> Step | None:
        """The step that fills the view's buffer, if it would give the same at the last one."""
        writers = self.flow.writers[view.buffer]
        if len(writers) != 1 or view.buffer.mutable:
            return None
        (step,) = writers
        if not self.flow.could_run_at(step, self.last):
            return None
        self.seen.add(step)
        return step

    def made(
        self, view: Formula | None, *, splits_rows: bool = True, through_copies: bool = True
    ) -> Formula | None:
        """What an elementwise step computes a view from."""
        step = self.producer(view) if isinstance(view, View) else None
        if not (isinstance(view, View) and step and isinstance(it := step.primitive, Map)):
            return None
        moved = {}
        for leaf in formulas.views(it.formula):
            if (carried := self.carried(view, it.output, leaf, splits_rows)) is None:
                return None
            moved[leaf] = self.source(carried) if through_copies else carried
        return formulas.substitute(it.formula, moved.__getitem__)

    def source(self, view: View) -> View:
        """Before any copies."""
        step = self.producer(view)
        if step and isinstance(it := step.primitive, Map) and isinstance(it.formula, View):
            return made if isinstance(made := self.made(view), View) else view
        return view

    def argument(self, view: Formula | None, operation: str) -> Formula | None:
        match self.made(view):
            case Apply(_, name, (only,)) if name == operation:
                return only
        return None

    def reduced(self, view: Formula | None, combine: Combine) -> View | None:
        """What is combined along the keys to give a view."""
        if not isinstance(view, View) or view.strides[-1] != 0:
            return None
        match (step := self.producer(view)) and step.primitive:
            case Reduce(output, View() as terms, kind, (axis,)) if kind == combine:
                starts = self.carried(view, output.squeeze([axis]), terms.squeeze([axis]))
                if starts and terms.shape[axis] == self.frame[-1]:
                    strides = (*starts.strides[:-1], terms.strides[axis])
                    return self.source(replace(starts, strides=strides))
        return None

    def carried(self, view: View, old: View, new: View, splits_rows: bool = True) -> View | None:
        """`rebase`, which asks for a finer frame if that is all it lacks."""
        if (moved := rebase(view, old, new)) is not None:
            return moved
        count = len(self.frame) - (1 if splits_rows else 2)
        parts = (_parts(view.shape[axis], view.strides[axis], old) for axis in range(count))
        leading = tuple(itertools.chain(*parts))
        frame, finer = leading + self.frame[count:], view.try_reshape(leading + view.shape[count:])
        fits = sum(extent != 1 for extent in frame[:-2]) <= Attention.MAX_BATCH_AXES
        if frame != self.frame and fits and finer and rebase(finer, old, new):
            raise _TooCoarseError(frame)
        return None


def _parts(extent: Size, stride: Size, dense: View) -> list[Size]:
    """An axis, cut wherever a walk along it passes from one axis of `dense` to the next."""
    parts: list[Size] = []
    for axis in reversed(dense.order):
        inner = sizes.exact_quotient(dense.strides[axis], stride)
        outer = inner and sizes.exact_quotient(extent, inner)
        if inner and outer and sizes.high(inner) > 1 and sizes.high(outer) > 1:
            parts.insert(0, inner)
            extent, stride = outer, stride * inner
    return [extent, *parts]


def _as_view(leaf: Formula, frame: Shape) -> View | None:
    if isinstance(leaf, Literal):
        return View.of(np.asarray(leaf.value)).expand(frame)
    return leaf if isinstance(leaf, View) else None


def _scaling(formula: Formula | None) -> tuple[Formula, float] | None:
    """What a formula multiplies by a constant, and that constant."""
    match formula:
        case Apply(_, "mul" | "div" as name, (part, Literal() as factor)) | Apply(
            _, "mul" as name, (Literal() as factor, part)
        ) if 1 / MAX_FACTOR <= abs(factor.value) <= MAX_FACTOR:
            return part, float(factor.value) ** (1 if name == "mul" else -1)
    return None


def _without_scale(score: Formula) -> tuple[Formula, float]:
    """A factor of the product itself costs less on the queries."""
    applied = (part for part in formulas.walk(score) if isinstance(part, Apply))
    users = {part for part in applied if Attention.PRODUCT in part.arguments}
    if len(users) != 1 or (scaled := _scaling(*users)) is None:
        return score, 1.0

    def bare(part: Formula) -> Formula:
        if not isinstance(part, Apply):
            return part
        return (
            scaled[0]
            if part in users
            else replace(part, arguments=tuple(map(bare, part.arguments)))
        )

    return bare(score), scaled[1]
