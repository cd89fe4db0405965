"""The few things that a program does. Every operator lowers to these.

A primitive writes its `outputs`, and reads every other view among its fields.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self, TypeAlias

from onnc_wasm.ir import formula as formulas
from onnc_wasm.ir.dtypes import FLOAT32, DType, extremes
from onnc_wasm.ir.formula import Apply, Formula, Operand
from onnc_wasm.ir.sizes import Shape, Size, Symbol, evaluate, symbols
from onnc_wasm.ir.view import View

Combine: TypeAlias = Literal["add", "mul", "min", "max"]
Fault: TypeAlias = Literal[
    "size_mismatch", "size_out_of_range", "index_out_of_range", "division_by_zero", "loop_limit"
]


@dataclass(frozen=True)
class HoldsViews:
    def replace_views(self, replacement: Callable[[View], object]) -> Self:
        def visit(part: Any) -> Any:
            if isinstance(part, View):
                return replacement(part)
            if isinstance(part, HoldsViews | Apply):
                return replace(part, **visit(vars(part)))
            if isinstance(part, dict):
                return {name: visit(item) for name, item in part.items()}
            return tuple(map(visit, part)) if isinstance(part, tuple) else part

        return replace(self, **visit(vars(self)))


def views_in(part: object) -> Iterator[View]:
    if isinstance(part, View):
        yield part
    elif isinstance(part, HoldsViews | Apply):
        yield from views_in(vars(part))
    elif isinstance(part, tuple | dict):
        for item in part.values() if isinstance(part, dict) else part:
            yield from views_in(item)


@dataclass(frozen=True)
class Primitive(HoldsViews):
    @property
    def writes(self) -> list[View]:
        return list(views_in((vars(self).get("output"), vars(self).get("outputs"))))

    @property
    def reads(self) -> list[View]:
        return list(views_in({k: v for k, v in vars(self).items() if not k.startswith("output")}))

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()

    def has_valid_layout(self) -> bool:
        """Whether kernels exist for the strides of its views."""
        return True


@dataclass(frozen=True)
class Origin:
    """A node of the model. The text is the model's own: escape it wherever it is shown."""

    operator: str
    name: str

    def __str__(self) -> str:
        return f"{self.operator} {self.name!r}"


@dataclass(eq=False)
class Step:
    """A primitive at its place in a program. Passes rewrite steps in place."""

    primitive: Primitive
    origins: tuple[Origin, ...] = ()


Block: TypeAlias = list[Step]


def walk(block: Block) -> Iterator[Step]:
    """Every step in program order, nested ones included."""
    for step in block:
        yield step
        for inner in step.primitive.blocks:
            yield from walk(inner)


@dataclass(frozen=True)
class Map(Primitive):
    """`output[i] = formula[i]`. A copy, when the formula is a bare view."""

    output: View
    formula: Formula


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines `formula[i]` over the axes along which `output`, of the same shape, repeats."""

    output: View
    formula: Formula
    combine: Combine
    axes: tuple[int, ...]


def identity(combine: Combine, dtype: DType) -> float:
    low, high = extremes(dtype)
    return {"add": 0, "mul": 1, "min": high, "max": low}[combine]


@dataclass(frozen=True)
class Gather(Primitive):
    """`output[i] = source[i, indices[0][i], indices[1][i], ...]`.

    A negative index counts from the end. One out of range is a fault.
    """

    output: View
    source: View
    indices: tuple[View, ...]


@dataclass(frozen=True)
class Interpolate(Primitive):
    """float32 `output[i] = source[i, indices[0][i]] * weights[0][i] + ... + addend[i]`.

    The weights of each output add up to 1.
    """

    output: View
    source: View
    indices: tuple[View, ...]
    weights: tuple[View, ...]
    addend: View | None = None


@dataclass(frozen=True)
class Scatter(Primitive):
    """Gather's inverse, into a mutable buffer, in row-major order of `i`."""

    output: View
    updates: View
    indices: tuple[View, ...]
    combine: Combine | None


@dataclass(frozen=True, kw_only=True)
class Epilogue(HoldsViews):
    """What a product or a convolution does to each sum before it stores it:

        y = activation(clamp((sum + offset) * scale + bias + residual, low, high))
        saturate(round(y / output_scale) + zero_point)  # For an 8-bit output.

    | sums    | output  | stages                                                              |
    | float32 | float32 | from `bias` to `activation`                                         |
    | int32   | int32   | `offset`                                                            |
    | int32   | float32 | up to `activation`, each rounded to float32                         |
    | int32   | 8-bit   | all but `activation`; `bias` and `residual` need an `output_scale`  |

    Ties round to even. All views have the output's shape, and all but `residual` vary only along
    its channels.
    """

    offset: View | None = None
    scale: View | None = None
    bias: View | None = None
    residual: View | None = None
    low: float = -math.inf
    high: float = math.inf
    activation: Formula | None = None  # Of Operand 0.
    output_scale: float | None = None
    zero_point: int = 0

    @property
    def is_linear(self) -> bool:
        return (self.low, self.high, self.activation) == (-math.inf, math.inf, None)

    def applied_to(self, sums: View) -> Formula:
        """The stages for sums of float32."""
        result: Formula = sums
        for addend in filter(None, (self.bias, self.residual)):
            result = Apply(FLOAT32, "add", (result, addend))
        for operation, bound, none in (("at_least", self.low, -1), ("at_most", self.high, 1)):
            if bound != none * math.inf:
                result = Apply(FLOAT32, operation, (result, formulas.Literal.of(bound, FLOAT32)))
        return result if self.activation is None else formulas.apply(self.activation, result)


@dataclass(frozen=True)
class Prologue(HoldsViews):
    """`at_least(left * scale + shift, low)`. Both views are like `left`, the same in every row."""

    scale: View
    shift: View
    low: float

    def applied_to(self, left: View) -> Formula:
        shifted = Apply(FLOAT32, "add", (Apply(FLOAT32, "mul", (left, self.scale)), self.shift))
        return Apply(FLOAT32, "at_least", (shifted, formulas.Literal.of(self.low, FLOAT32)))


@dataclass(frozen=True)
class MatMul(Primitive):
    """float32 `[P, Q, M, N] = [P, Q, M, K] @ [P, Q, K, N]`."""

    output: View
    left: View
    right: View
    epilogue: Epilogue = Epilogue()
    prologue: Prologue | None = None

    def has_valid_layout(self) -> bool:
        columns = [*views_in(self.epilogue), *views_in(self.prologue)]
        return all(view.is_contiguous_along(-1) for view in (self.output, *columns))


@dataclass(frozen=True)
class Attention(Primitive):
    """float32 `output = softmax(score(scale * query @ key.T)) @ value`.

    `output` and `query` are `[*batch, row, width]`. `key` and `value` are `[*batch, row, key,
    width]`, the same for each row. All other views are `[*batch, row, key]`.
    """

    PRODUCT: ClassVar = Operand(FLOAT32, 0)
    MAX_BATCH_AXES: ClassVar = 4  # Apart from those of size 1.
    MAX_OPERANDS: ClassVar = 8

    output: View
    query: View
    key: View
    value: View
    scale: float
    score: Formula  # Of `PRODUCT` and of views, such as a mask or the positions that make one.
    sinks: View | None = None  # One more score in each row, which has no value.
    muted: View | None = None  # True for the rows whose probabilities are replaced by zeros.
    zeroes_nan: bool = False  # So are the probabilities that are NaN.

    def has_valid_layout(self) -> bool:
        matrices = self.output, self.query, self.key, self.value
        return all(view.is_contiguous_along(-1) for view in matrices)


@dataclass(frozen=True)
class Window:
    """Along each spatial axis, output `o` sees the inputs `o*stride - pad + k*dilation`."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Shape  # Before the first element. The output's shape implies those after the last.


@dataclass(frozen=True)
class Conv(Primitive):
    """float32 convolution over three spatial axes, with zero padding.

    `source` and `output` are `[batch, depth, height, width, group, channel]`, and `weights` is
    `[group, output channel, depth, height, width, input channel]`. A flat depthwise one
    takes its source's channels in any layout, split over the last two axes in any way.
    """

    output: View
    source: View
    weights: View
    window: Window
    epilogue: Epilogue = Epilogue()

    @property
    def is_depthwise(self) -> bool:
        groups, outputs, *_, inputs = self.weights.shape
        return groups != 1 and outputs == inputs == 1

    @property
    def is_flat(self) -> bool:
        """Whether it has no depth."""
        ones = self.source.shape[1], self.output.shape[1], self.window.kernel[0]
        return ones == (1, 1, 1) and self.window.pads[0] == 0

    def has_valid_layout(self) -> bool:
        results = [self.output, *views_in(self.epilogue)]
        channels = -2 if self.is_depthwise else -1
        sources = [] if self.is_depthwise and self.is_flat else [self.source]
        if sources and self.source.shape[5] != self.weights.shape[5]:
            return False
        channels_last = all(view.is_contiguous_along(channels) for view in (*sources, *results))
        return channels_last and all(pixel_stride(view) is not None for view in results)


@dataclass(frozen=True)
class Pool(Primitive):
    """float32 `[batch, depth, height, width, channel]`: the greatest or the sum of each window.

    Padding takes no part. An average is a sum over the count of inputs that the window sees.
    """

    output: View
    source: View
    window: Window
    kind: Literal["max", "sum", "average"]

    def has_valid_layout(self) -> bool:
        channels_last = self.source.is_contiguous_along(-1) and self.output.is_contiguous_along(-1)
        return channels_last and pixel_stride(self.output) is not None


def pixel_stride(image: View) -> Size | None:
    """The distance from each pixel to the next, if it is the same across rows and images."""
    pixels = image.squeeze(range(4, image.rank))
    line = pixels.try_reshape([pixels.size])
    return None if line is None else line.strides[0]


@dataclass(frozen=True)
class FusionGroup(Primitive):
    """Runs `body` for each `index` below `count`, in any order or at once.

    What the body writes outside `outputs` is each slice's own.
    """

    outputs: tuple[View, ...]
    index: Symbol
    count: Size
    body: tuple[Primitive, ...]
    name: str


@dataclass(frozen=True)
class If(Primitive):
    condition: View
    then: Block = field(default_factory=list)
    otherwise: Block = field(default_factory=list)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise


@dataclass(frozen=True)
class Loop(Primitive):
    """Runs `body` with `index` from 0 to below `count`, while `condition` holds.

    State passes between iterations in mutable buffers, which are first written before the loop.
    Afterwards `index` holds the number of iterations taken.
    """

    index: Symbol
    count: Size
    condition: View | None
    body: Block = field(default_factory=list)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(frozen=True)
class Subject:
    """What a failed check tells the user: a node, and the shapes of its inputs."""

    node: str
    shapes: tuple[Shape, ...]


@dataclass(frozen=True)
class SetSize(Primitive):
    """Gives a symbol a size, or the value of an integer. One out of its bounds ends the run."""

    symbol: Symbol
    value: Size | View
    subject: Subject | None = None

    @property
    def bounds(self) -> tuple[Size, Size]:
        return self.symbol.low, self.symbol.high


@dataclass(frozen=True)
class StoreSizes(Primitive):
    """Writes sizes, as they are now, into a dense integer tensor."""

    output: View
    values: Shape

    def has_valid_layout(self) -> bool:
        return self.output.is_dense


@dataclass(frozen=True)
class Renew(Primitive):
    """Comes before any write to the next value of a tied pair. Sees that this has room for `rows`,
    and that the first `kept` of those are the past's. Where it keeps them all, nothing is copied.
    """

    pair: int
    kept: Size
    rows: Size

    @property
    def symbols(self) -> set[Symbol]:
        return {*symbols(self.kept), *symbols(self.rows)}


@dataclass(frozen=True)
class Carry(Primitive):
    """Gives a size of the state the value that it will have if this run succeeds."""

    name: str
    value: Size


@dataclass(frozen=True)
class Require(Primitive):
    """Ends the run with a fault unless `low <= size <= high`."""

    low: Size
    size: Size
    high: Size
    fault: Fault
    subject: Subject | None = None

    @property
    def bounds(self) -> tuple[Size, Size]:
        return self.low, self.high

    @property
    def symbols(self) -> set[Symbol]:
        shown = itertools.chain(*self.subject.shapes) if self.subject else ()
        return {s for size in (self.low, self.size, self.high, *shown) for s in symbols(size)}

    def holds(self, given: Mapping[str, int]) -> bool:
        """For a check that the inputs' sizes decide, with those by name."""
        terms = self.low, self.size, self.high
        values = {symbol: given[symbol.name] for size in terms for symbol in symbols(size)}
        low, size, high = (evaluate(term, values) for term in terms)
        return low <= size <= high
