"""A report for a terminal, and for scripts."""

import dataclasses
import json

from onnc_wasm.errors import hint
from onnc_wasm.support.text import bytes_text, counted, flops_text, printable, table
from onnc_wasm.tools.inspection.records import Report


def as_json(report: Report) -> str:
    return json.dumps(dataclasses.asdict(report))


def as_text(report: Report) -> str:
    sizes = [(name, f"{low}..{high}") for name, (low, high) in report.ranges.items()]
    sizes += [(name, f"to bind: {hint('--dim', f'{name}=N')}") for name in report.unbound]
    operators = [
        (f"{each.count:,}", each.name, "" if each.supported else "not supported")
        for each in report.operators
    ]
    problems = [line for problem in report.problems for line in problem.split("\n")]
    sections = {
        "Inputs": table((value.name, value.type_text) for value in report.inputs),
        "Outputs": table((value.name, value.type_text) for value in report.outputs),
        "Sizes": table(sizes),
        "Operators": table(operators, right=[0]),
        "Cost": table(figures(report), right=[1]),
        "Notes": table([note] for note in report.notes),
        "It cannot be built as it stands": table([line] for line in problems),
    }
    parts = [f"{title}\n{body}" for title, body in sections.items() if body]
    return "\n\n".join([printable(f"{report.name}: {provenance(report)}"), *parts])


def provenance(report: Report) -> str:
    opsets = ", ".join(f"{domain} {version}" for domain, version in report.opsets.items())
    return f"opset {opsets}" + (f", made by {report.producer}" if report.producer else "")


def figures(report: Report) -> list[tuple[str, str, str]]:
    """The headline figures: what each is, its amount, and a remark."""
    rows = [
        ("nodes", f"{len(report.nodes):,}", f"of {counted(len(report.operators), 'operator')}"),
        ("weights", bytes_text(report.weight_bytes), counted(report.parameters, "value")),
    ]
    if plan := report.plan:
        largest = ", at the largest sizes" if report.ranges else ""
        rows += [
            ("work", flops_text(plan.flops), counted(len(plan.calls), "kernel call") + largest),
            (
                "arena",
                bytes_text(plan.arena_bytes),
                f"{bytes_text(plan.peak_live_bytes)} live at most",
            ),
            ("memory", bytes_text(plan.memory_bytes), "loaded weights, arena, scratch"),
        ]
    return rows
