"""A report for a terminal, and for scripts."""

import dataclasses
import json

from onnc_wasm.support.text import bytes_text, counted, flops_text, printable, table
from onnc_wasm.tools.inspection.records import Report


def as_json(report: Report) -> str:
    return json.dumps(dataclasses.asdict(report))


def as_text(report: Report) -> str:
    operators = [
        (f"{each.count:,}", each.name, "" if each.supported else "not supported")
        for each in report.operators
    ]
    problems = [line for problem in report.problems for line in problem.split("\n")]
    feeders = {name: output for output, name in report.state.items()}
    sections = {
        "Inputs": table((x.name, x.type_text) for x in report.inputs if x.name not in feeders),
        "Outputs": table(
            (y.name, y.type_text) for y in report.outputs if y.name not in report.state
        ),
        "State": table(
            (x.name, x.type_text, f"from {feeders[x.name]}")
            for x in report.inputs
            if x.name in feeders
        ),
        "Sizes": table(size_rows(report)),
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


def size_rows(report: Report) -> list[tuple[str, str, str]]:
    """Each size that varies, its range, and the value that the figures take."""
    rows = []
    for name, (low, high) in report.ranges.items():
        is_open = name in report.unbound
        span = f"{low}..{high}" if not is_open else f"{low} or more" if low else "any"
        is_chosen = report.plan and (is_open or report.at[name] != high)
        rows.append((name, span, f"counted at {report.at[name]:,}" if is_chosen else ""))
    return rows


def figures(report: Report) -> list[tuple[str, str, str]]:
    """The headline figures: what each is, its amount, and a remark."""
    rows = [
        ("nodes", f"{len(report.nodes):,}", f"of {counted(len(report.operators), 'operator')}"),
        ("weights", bytes_text(report.weight_bytes), counted(report.parameters, "value")),
    ]
    if plan := report.plan:
        is_largest = all(report.at[name] == high for name, (_, high) in report.ranges.items())
        at = f", at {'the largest' if is_largest else 'the counted'} sizes" if report.ranges else ""
        grows = (
            "; it grows with the sizes (--at NAME=N)"
            if report.unbound
            else "; it grows with the data"
        )
        rows += [
            ("work", flops_text(plan.flops), counted(len(plan.calls), "kernel call") + at),
            (
                "arena",
                bytes_text(plan.arena_bytes),
                f"{bytes_text(plan.peak_live_bytes)} live at most" + grows * plan.is_open,
            ),
            ("memory", bytes_text(plan.memory_bytes), "loaded weights, arena, scratch"),
        ]
    return rows
