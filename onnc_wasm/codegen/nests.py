"""The pieces of C that the template sets into a loop nest."""

from dataclasses import dataclass

from onnc_wasm.codegen.expressions import Statements, applied, c_type
from onnc_wasm.codegen.gates import GATES, with_gates
from onnc_wasm.ir.call import Access, Activation, BlockFormula, Nest
from onnc_wasm.ir.formula import Apply, Formula, Operand


@dataclass(frozen=True)
class NestText:
    nest: Nest
    fields: list[tuple[str, str]]  # Types and names.
    extents: list[str]
    rows: list[str]  # Declares where each array's innermost loop starts.
    lookups: list[str]  # Those that the innermost loop makes.
    body: Statements
    accumulates: bool  # The innermost loop combines into `total`.


def nest_text(nest: Nest) -> NestText:
    arrays = {"y": nest.output} | {f"x{i}": access for i, access in enumerate(nest.operands)}
    pointer = {
        name: f"{'' if name == 'y' else 'const '}{c_type(access.dtype)} *"
        for name, access in arrays.items()
    }
    sizes = [f"n{loop}" for loop, extent in enumerate(nest.extents) if extent is None]
    for name, access in arrays.items():
        sizes += [f"{name}_stride{loop}" for loop, s in enumerate(access.strides) if s is None]
    sizes += [f"{kind}{i}" for i in range(nest.lookups) for kind in ("extent", "stride")]

    inner = len(nest.extents) - 1
    starts = {name: [f"a.{name}", *_terms(name, a, range(inner))] for name, a in arrays.items()}
    offsets = {name: _terms(name, access, [inner]) for name, access in arrays.items()}
    lookups: dict[bool, list[str]] = {False: [], True: []}
    for i, name in enumerate(list(arrays)[len(arrays) - nest.lookups :]):
        index = f"{name}[{_sum(offsets[name])}]"
        checked = (
            f"const int32_t index{i} = onnc_checked_index({index}, a.extent{i}, &out_of_range);"
        )
        lookups[bool(offsets[name])].append(checked)
        moved = "y" if nest.scatters else f"x{i if nest.interpolates else 0}"
        offsets[moved].append(f"index{i} * a.stride{i}")

    target, *sources = (f"{name}[{_sum(offsets[name])}]" for name in arrays)
    statements = Statements(nest.formula, sources)
    value = statements.result
    accumulates = nest.combine is not None and not offsets["y"]
    if accumulates:
        target = "total"
    if nest.combine:
        held = Operand(nest.output.dtype, 0)
        value = applied(Apply(held.dtype, nest.combine, (held, held)), [target, value])
    return NestText(
        nest,
        fields=[(pointer[name], name) for name in arrays] + [("int32_t ", n) for n in sizes],
        extents=[f"a.n{loop}" if n is None else str(n) for loop, n in enumerate(nest.extents)],
        rows=[f"{pointer[name]}{name} = {_sum(starts[name])};" for name in arrays] + lookups[False],
        lookups=lookups[True],
        body=statements.end_with(f"{target} = {value};"),
        accumulates=accumulates,
    )


def activation_body(activation: Activation) -> Statements | str:
    """Or the name of a function of the runtime that does it all."""
    match with_gates(activation.formula):
        case Apply(_, gate, (Operand(),)) if gate in GATES:
            return f"onnc_{gate}_rows"
    return _in_place(activation.formula, [])


def formula_body(block: BlockFormula) -> Statements:
    steps = ({0: "0", 1: "i", None: "i * stride{0}"}[each.strides[1]] for each in block.operands)
    operands = (f"x{{0}}[{step}]".format(number) for number, step in enumerate(steps))
    return _in_place(block.formula, list(operands))


def _in_place(formula: Formula, operands: list[str]) -> Statements:
    statements = Statements(formula, ["y[i]", *operands])
    return statements.end_with(f"y[i] = {statements.result};")


def _terms(name: str, access: Access, loops: range | list[int]) -> list[str]:
    return [
        f"i{loop}" if stride == 1 else f"i{loop} * a.{name}_stride{loop}"
        for loop in loops
        if (stride := access.strides[loop]) != 0
    ]


def _sum(terms: list[str]) -> str:
    return " + ".join(terms) or "0"
