"""The pieces of C that the template sets into a loop nest."""

from dataclasses import dataclass

from onnc_wasm.codegen.expressions import Statements, applied, c_type, takes_angle
from onnc_wasm.ir.call import Access, Activation, BlockFormula, Nest
from onnc_wasm.ir.formula import Apply, Formula, Operand, walk


@dataclass(frozen=True)
class NestText:
    nest: Nest
    fields: list[tuple[str, str]]  # Types and names.
    extents: list[str]
    rows: list[str]  # Declares where each array's innermost loop starts.
    body: list[str]
    accumulates: bool  # The innermost loop combines into `total`.
    # With sines or cosines: a body that finds any large angle, and a faster one for rows with none.
    small_angles: tuple[list[str], list[str]] | None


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
        offsets["y" if nest.scatters else "x0"].append(f"index{i} * a.stride{i}")

    target, *sources = (f"{name}[{_sum(offsets[name])}]" for name in arrays)
    statements = Statements(sources)
    value = statements.value(nest.formula)
    accumulates = nest.combine is not None and not offsets["y"]
    if accumulates:
        target = "total"
    if nest.combine:
        held = Operand(nest.output.dtype, 0)
        value = applied(Apply(held.dtype, nest.combine, (held, held)), [target, value])
    is_plain = nest.vectorize and not (nest.combine or nest.lookups)
    return NestText(
        nest,
        fields=[(pointer[name], name) for name in arrays] + [("int32_t ", n) for n in sizes],
        extents=[f"a.n{loop}" if n is None else str(n) for loop, n in enumerate(nest.extents)],
        rows=[f"{pointer[name]}{name} = {_sum(starts[name])};" for name in arrays] + lookups[False],
        body=[*lookups[True], *statements.lines, f"{target} = {value};"],
        accumulates=accumulates,
        small_angles=_small_angles(nest.formula, sources, target) if is_plain else None,
    )


def _small_angles(
    formula: Formula, sources: list[str], target: str
) -> tuple[list[str], list[str]] | None:
    applications = (part for part in walk(formula) if isinstance(part, Apply))
    angles = dict.fromkeys(part.arguments[0] for part in applications if takes_angle(part))
    if not angles:
        return None
    statements = Statements(sources, small_angles=True)
    tests = [f"large |= is_large_angle({statements.value(angle)});" for angle in angles]
    probe = [*statements.lines, *tests]
    value = statements.value(formula)
    return probe, [*statements.lines, f"{target} = {value};"]


def activation_body(activation: Activation) -> list[str]:
    statements = Statements(["y[i]"])
    value = statements.value(activation.formula)
    return [*statements.lines, f"y[i] = {value};"]


def formula_body(block: BlockFormula) -> list[str]:
    steps = ({0: "0", 1: "i", None: "i * stride{0}"}[each.strides[1]] for each in block.operands)
    operands = (f"x{{0}}[{step}]".format(number) for number, step in enumerate(steps))
    statements = Statements(["y[i]", *operands])
    value = statements.value(block.formula)
    return [*statements.lines, f"y[i] = {value};"]


def _terms(name: str, access: Access, loops: range | list[int]) -> list[str]:
    return [
        f"i{loop}" if stride == 1 else f"i{loop} * a.{name}_stride{loop}"
        for loop in loops
        if (stride := access.strides[loop]) != 0
    ]


def _sum(terms: list[str]) -> str:
    return " + ".join(terms) or "0"
