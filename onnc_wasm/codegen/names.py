"""Generated names for what a program holds. A model's own text never becomes an identifier."""

import textwrap
from collections import defaultdict

from onnc_wasm.codegen import expressions
from onnc_wasm.ir.call import Activation, Argument, BlockFormula, InScratch, Nest, Routine, Slices
from onnc_wasm.ir.formula import Formula
from onnc_wasm.ir.primitives import Require, SetSize
from onnc_wasm.ir.program import Program, calls_in
from onnc_wasm.ir.sizes import Atom, Irreducible, Size, Symbol, Varying
from onnc_wasm.ir.view import Buffer, View

_LINE = 100
_SHAPES_SHOWN = 4


class Names:
    """Numbers symbols and generated functions in the order in which it meets them."""

    def __init__(self, program: Program) -> None:
        self.symbols: dict[Symbol | str, int] = {}
        for symbol in (*program.graph.given_symbols, *program.graph.state_symbols):
            self.number(symbol)
        kernels = (
            call.kernel for each in program.graph.versions for _, call in calls_in(each.steps)
        )
        self._indices = {kernel.index for kernel in kernels if isinstance(kernel, Slices)}
        self.derived: dict[Irreducible, int] = {}  # Each is computed when a size in it is set.
        self.nests: dict[Nest, str] = {}
        self.activations: dict[Activation, str] = {}
        self.formulas: dict[BlockFormula, str] = {}
        self.buffers: dict[Buffer, str] = {
            buffer: f"{prefix}_{index}"
            for prefix, buffers in (
                ("weight", program.weights),
                ("expanded", program.expanded),
                ("tensor", program.arena | program.fallback_arena),
            )
            for index, buffer in enumerate(buffers)
        }
        for version in program.graph.versions:
            for index, pair in enumerate(version.state.pairs if version.state else ()):
                self.buffers |= {pair.past: f"state_{index}", pair.next: f"next_state_{index}"}

    @property
    def formulas_named(self) -> list[Formula]:
        """Those of all the generated functions that have a name so far."""
        return [
            each.formula for kind in (self.nests, self.activations, self.formulas) for each in kind
        ]

    def number(self, symbol: Symbol) -> int:
        """The versions of a model share the sizes that are given."""
        return self.symbols.setdefault(symbol.name if symbol.given else symbol, len(self.symbols))

    def size(self, size: Size, exact: bool = True) -> str:
        return expressions.size(size, self._atom, exact=exact)

    def derivations(self) -> dict[int | str, list[Irreducible]]:
        """By the number of a size that the run finds, or else under GIVEN."""
        found: dict[int | str, list[Irreducible]] = defaultdict(list)
        for atom in self.derived:
            numbers: list[int | str] = [self.number(s) for s in atom.symbols if not s.given]
            for changed in numbers or ["GIVEN"]:
                found[changed].append(atom)
        return found

    def derivation(self, atom: Irreducible) -> str:
        return f"size_{atom.operation}({self.size(atom.left)}, {self.size(atom.right)})"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return "slice" if atom in self._indices else f"SIZE({self.number(atom)})"
        if not self._indices.isdisjoint(atom.symbols):
            return self.derivation(atom)
        if atom not in self.derived:
            self.derivation(atom)  # Numbers those within it first.
            self.derived[atom] = len(self.derived)
        return f"DERIVED({self.derived[atom]})"

    def kernel(self, kernel: Routine | Nest) -> str:
        if isinstance(kernel, Routine):
            return f"onnc_{kernel.name}"
        return self.nests.setdefault(kernel, f"loops_{len(self.nests)}")

    def address(self, view: View) -> str:
        name = self.buffers[view.buffer]
        return name if view.offset == 0 else f"{name} + ({self.size(view.offset)})"

    def failure(self, check: Require | SetSize, value: str) -> str:
        """The arguments of FAIL after the status: a text, and a size for each `%` in it."""
        low, high = check.bounds
        shapes = check.subject.shapes[:_SHAPES_SHOWN] if check.subject else ()
        shown = [self.size(n) for shape in shapes for n in shape if not isinstance(n, int)]
        listed = (", ".join(str(n) if isinstance(n, int) else "%" for n in s) for s in shapes)
        text = check.subject.node[:_LINE].replace("%", "%%") if check.subject else "the model"
        text += " cannot take " + (" and ".join(f"[{each}]" for each in listed) or "its inputs")
        if not (isinstance(check, Require) and check.size == 1 and low == high == 0):
            limits = dict.fromkeys((low, high))
            text += ": a size is %, and must be " + ("%" if low == high else "from % to %")
            shown += [f"onnc_saturated({value})", *map(self.size, limits)]
        return ", ".join([expressions.text(text), *(shown or ["0"])])

    def argument(self, value: Argument, indent: int = 0) -> str:
        """An initialiser. Absent fields are left out, which C fills with zeros."""
        match value:
            case View():
                return self.address(value)
            case InScratch(dtype, start, element):
                array = f"({expressions.c_type(dtype)} *)(own + ({self.size(start)}))"
                return f"{array} + ({self.size(element)})"
            case Activation():
                return self.activations.setdefault(value, f"activation_{len(self.activations)}")
            case BlockFormula():
                return self.formulas.setdefault(value, f"formula_{len(self.formulas)}")
            case bool():
                return str(value).lower()
            case int() | Varying():
                return self.size(value)
            case float():
                return expressions.number(value)
            case tuple():
                return "{" + ", ".join(self.argument(item) for item in value) + "}"
            case dict():
                return self._struct(value, indent)
        assert isinstance(value, str) and value.isidentifier()
        return value

    def _struct(self, fields: dict[str, Argument], indent: int) -> str:
        items = [
            f".{name} = {self.argument(value, indent + 2)}"
            for name, value in fields.items()
            if value is not None
        ]
        line = "{" + ", ".join(items) + "}"
        if indent + len(line) < _LINE - 20 and "\n" not in line:
            return line
        return "{\n" + textwrap.indent("".join(f"{item},\n" for item in items), "  ") + "}"
