"""Types, numbers, sizes and formulas as C spells them."""

import itertools
import math
import string
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnc_wasm.codegen.gates import GATES, with_gates
from onnc_wasm.ir import dtypes
from onnc_wasm.ir.dtypes import BOOL, FLOAT32, FLOAT64, HALVES, INTEGERS, DType
from onnc_wasm.ir.formula import Apply, Formula, Literal, Operand, walk
from onnc_wasm.ir.sizes import Atom, Size, Varying

_OPERATORS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "neg": "-({})",
    "equal": "{} == {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "not": "~{}",
    "where": "{} ? {} : {}",
}
# What needs no libm on a float of either width, and what needs none on a float32.
_WITHOUT_LIBM = {
    *_OPERATORS,
    *("div", "abs", "min", "max", "at_least", "at_most", "floor", "ceil", "round", "sqrt"),
    *("cast", "bitcast"),
}
_PLAIN = frozenset(string.ascii_letters + string.digits + " _.,:'-/()[]%")
_ELEMENTARY = {"exp", "expm1", "log", "tanh", "erf", "sigmoid", "sin", "cos", *GATES}


def c_type(dtype: DType) -> str:
    if dtype in INTEGERS:
        return f"{dtype.name}_t"
    if dtype in dtypes.SMALL_TYPES:
        return "uint8_t"
    return {BOOL: "bool", FLOAT32: "float", FLOAT64: "double"}.get(dtype, "uint16_t")


def suffix(dtype: DType) -> str:
    """How the runtime's scalar.h names a type."""
    special = {BOOL: "bool", dtypes.BFLOAT16: "bf16"}
    return special.get(dtype) or f"{dtype.kind}{8 * dtype.itemsize}"


def number(value: float, dtype: DType = FLOAT32) -> str:
    if dtype == BOOL:
        return "true" if value else "false"
    if dtype in HALVES | dtypes.SMALL_TYPES:
        return hex(np.asarray(value, dtype).view(f"u{dtype.itemsize}").item())
    if dtype in INTEGERS:
        if dtype.kind == "u":
            return f"{value}u"
        return "INT64_MIN" if value == -(2**63) else str(value)
    ending = "f" if dtype == FLOAT32 else ""
    if math.isnan(value):
        return f'__builtin_nan{ending}("")'
    if math.isinf(value):
        return f"{'-' if value < 0 else ''}__builtin_inf{ending}()"
    return f"{dtype.type(value)!s}{ending}"


def size(value: Size, atom: Callable[[Atom], str], *, exact: bool = True) -> str:
    """An int64_t, which may wrap around, or else a double, which cannot."""
    if not isinstance(value, Varying):
        wrapped = (value + 2**63) % 2**64 - 2**63
        return number(wrapped, dtypes.INT64) if exact else number(value, FLOAT64)

    def term(atoms: Sequence[Atom], factor: int) -> str:
        lead = [size(factor, atom, exact=exact)] if factor != 1 or not (atoms and exact) else []
        return " * ".join([*lead, *map(atom, atoms)])

    terms = (term(atoms, factor) for atoms, factor in value.terms)
    return " + ".join(terms).replace("+ -", "- ")


def text(value: str) -> str:
    """A string literal in which nothing but letters, digits and plain signs stands for itself."""
    spelled = (chr(b) if chr(b) in _PLAIN else f"\\{b:03o}" for b in value.encode(errors="replace"))
    return f'"{"".join(spelled)}"'


def needs_libm(formula: Formula) -> bool:
    return any(
        part.operation not in _WITHOUT_LIBM
        and (part.dtype == FLOAT64 or (part.dtype == FLOAT32 and part.operation not in _ELEMENTARY))
        for part in walk(formula)
        if isinstance(part, Apply)
    )


def is_elementary(formula: Formula) -> bool:
    """Whether it ends in a function of the runtime's float/elementary.h."""
    return (
        isinstance(formula, Apply) and formula.dtype == FLOAT32 and formula.operation in _ELEMENTARY
    )


def has_elementary(formulas: Iterable[Formula]) -> bool:
    return any(is_elementary(part) for formula in formulas for part in walk(formula))


@dataclass
class LoopBody:
    """The body of one loop over a block, and what is then done to the array that it fills."""

    lines: list[str] = field(default_factory=list)
    call: tuple[str, str] | None = None
    names: dict[Formula, str] = field(default_factory=dict)


class Statements:
    """Spells a formula out as declarations, one for each distinct part.

    An elementary function takes a whole block, so it ends a pass. What later passes need waits in
    arrays, at the index `j`.
    """

    def __init__(self, formula: Formula, operands: Sequence[str]) -> None:
        self._operands, self._count = operands, itertools.count()
        self.arrays: dict[Formula, str] = {}
        self.passes = [LoopBody()]
        formula = with_gates(formula)
        for part in dict.fromkeys(filter(is_elementary, walk(formula))):
            assert isinstance(part, Apply)
            self._keep(part, self._value(part.arguments[0]), self.passes[-1])
            self.passes[-1].call = f"onnc_{part.operation}", self.arrays[part]
            self.passes.append(LoopBody())
        self.result = self._value(formula)

    def end_with(self, line: str) -> "Statements":
        self.passes[-1].lines.append(line)
        return self

    def _keep(self, formula: Formula, value: str, source: LoopBody) -> None:
        self.arrays[formula] = array = f"block{len(self.arrays)}"
        source.lines.append(f"{array}[j] = {value};")

    def _value(self, formula: Formula) -> str:
        if isinstance(formula, Literal):
            return number(formula.value.item(), formula.dtype)
        own = self.passes[-1]
        if formula not in own.names:
            text = self._spelled(formula)
            own.names[formula] = name = f"v{next(self._count)}"
            own.lines.append(f"const {c_type(formula.dtype)} {name} = {text};")
        return own.names[formula]

    def _spelled(self, formula: Formula) -> str:
        if isinstance(formula, Operand):
            return self._operands[formula.index]
        assert isinstance(formula, Apply)
        earlier = next((each for each in self.passes if formula in each.names), None)
        if earlier and formula not in self.arrays:
            self._keep(formula, earlier.names[formula], earlier)
        if formula in self.arrays:
            return f"{self.arrays[formula]}[j]"
        return applied(formula, [self._value(part) for part in formula.arguments])


def applied(formula: Apply, arguments: Sequence[str]) -> str:
    operation, source = formula.operation, formula.arguments[-1].dtype
    if operation == "cast":
        return _cast(arguments[0], source, formula.dtype)
    if operation == "bitcast":
        return f"ONNC_BIT_CAST({c_type(formula.dtype)}, ({c_type(source)}){arguments[0]})"
    if operation == "not" and source == BOOL:
        return f"!{arguments[0]}"
    if operation in _OPERATORS:
        return _OPERATORS[operation].format(*arguments)
    return f"{operation}_{suffix(source)}({', '.join(arguments)})"


def _cast(value: str, source: DType, target: DType) -> str:
    if source in HALVES:
        return _cast(f"f32_of_{suffix(source)}({value})", FLOAT32, target)
    if target in HALVES:
        return f"{suffix(target)}_of_f32({value})"
    if source in dtypes.FLOATS and target in INTEGERS:
        through = target if target.itemsize >= 4 else dtypes.INT32
        value = f"{suffix(through)}_of_{suffix(source)}({value})"
    return value if source == target else f"({c_type(target)}){value}"
