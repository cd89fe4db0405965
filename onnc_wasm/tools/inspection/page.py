"""A report as one HTML page that needs no network.

The graph is laid out as a history is drawn: a row for each step, and a lane for each edge. That
stays readable at a thousand nodes, where boxes and arrows do not.
"""

import base64
import functools
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from onnc_wasm.support.templates import for_code
from onnc_wasm.support.text import bytes_text, flops_text, printable
from onnc_wasm.tools.inspection.records import Report, Value
from onnc_wasm.tools.inspection.text import figures, provenance, size_rows

_TEMPLATES = Path(__file__).with_name("templates")
# The colours of the page, by a word in a call's label. The first that matches counts.
_FAMILIES = {
    "map ": "elementwise",
    "winograd": "convolution",
    "conv": "convolution",
    "depthwise": "convolution",
    "matmul": "product",
    "attention": "product",
    "pool": "reduction",
    "reduce": "reduction",
    "normalization": "reduction",
    "softmax": "reduction",
}


def as_html(report: Report) -> str:
    """The model's names reach the page only as escaped text, and no script but ours may run."""
    script = (_TEMPLATES / "page.js").read_text("utf-8")
    rows = rows_of(report)
    writers = defaultdict(list)  # Several calls fill one buffer, as the inputs of a Concat do.
    for number, call in enumerate(report.plan.calls if report.plan else ()):
        for buffer in call.writes:
            writers[buffer].append(number)
    return (
        _environment()
        .get_template("page.html.jinja")
        .render(
            report=report,
            plan=report.plan,
            provenance=provenance(report),
            figures=figures(report),
            sizes=size_rows(report),
            rows=rows,
            lanes=1 + max(lane for row in rows for lane in (row.lane, *row.passing)),
            max_flops=max(row.flops for row in rows),
            writers=writers,
            style=(_TEMPLATES / "page.css").read_text("utf-8"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _family(label: str) -> str:
    return next((family for word, family in _FAMILIES.items() if word in label), "other")


@functools.cache
def _environment() -> jinja2.Environment:
    environment = for_code(_TEMPLATES)
    environment.autoescape = True
    environment.filters |= {
        "bytes": bytes_text,
        "flops": flops_text,
        "family": _family,
        "printable": printable,
    }
    return environment


@dataclass
class Row:
    """An input, an output, or nodes that run as one. The last node gives its result."""

    kind: str
    value: Value | None
    nodes: list[int] = field(default_factory=list)
    calls: list[int] = field(default_factory=list)
    flops: int = 0
    main_label: str = ""  # Of the call with the most work.
    lane: int = 0
    arriving: list[int] = field(default_factory=list)  # Lanes that it reads.
    passing: list[int] = field(default_factory=list)  # Lanes that go on below it.
    is_read: bool = False


def rows_of(report: Report) -> list[Row]:
    """Constants are left out: they are no part of a run."""
    rows = [Row("input", value) for value in report.inputs]
    rows += _computing_rows(report)
    # Only the copy of a value to its output has no node.
    outputs = [Row("output", value) for value in report.outputs]
    if report.plan and outputs:
        outputs[0].calls = [n for n, call in enumerate(report.plan.calls) if not call.nodes]
    rows += outputs
    for row in rows:
        if report.plan and (calls := [report.plan.calls[number] for number in row.calls]):
            row.flops = sum(call.flops for call in calls)
            row.main_label = max(calls, key=lambda call: call.flops).label
    _assign_lanes(rows, _sources(report, rows))
    return rows


def _computing_rows(report: Report) -> list[Row]:
    """A call belongs to the row in which the work of its last node ends."""
    calls = report.plan.calls if report.plan else ()
    ending_at: dict[int, list[int]] = defaultdict(list)
    for number, call in enumerate(calls):
        if call.nodes:
            last = calls[report.nodes[call.nodes[-1]].calls[-1]]
            ending_at[last.nodes[-1]].append(number)
    rows = []
    for index, node in enumerate(report.nodes):
        own = ending_at[index]
        if own or not (node.calls or node.constant):
            fused = sorted({index, *(other for number in own for other in calls[number].nodes)})
            is_free = report.plan is not None and not own
            kind = "unsupported" if not node.supported else "free" if is_free else "work"
            rows.append(Row(kind, next(iter(node.outputs), None), fused, own))
    return rows


def _sources(report: Report, rows: Sequence[Row]) -> list[set[int]]:
    """The earlier rows that each row reads."""
    inputs = {value.name: place for place, value in enumerate(report.inputs)}
    makers = {v.name: index for index, node in enumerate(report.nodes) for v in node.outputs}
    homes: dict[int, int] = {}  # The latest row that holds each node.
    sources = []
    for place, row in enumerate(rows):
        nodes = [report.nodes[index] for index in row.nodes]
        read = {source for node in nodes for source in node.sources}.difference(row.nodes)
        names = {value.name for node in nodes for value in node.inputs}
        if row.kind == "output" and row.value:
            names = {row.value.name}
            read = {makers[name] for name in names if name in makers}
        found = {homes[index] for index in read if index in homes}
        sources.append(found | {inputs[name] for name in names if name in inputs})
        homes |= dict.fromkeys(row.nodes, place)
    return sources


def _assign_lanes(rows: Sequence[Row], sources: Sequence[set[int]]) -> None:
    """A row takes the leftmost free lane, and holds it down to its last reader."""
    last_reader = {source: place for place, read in enumerate(sources) for source in read}
    held: dict[int, int] = {}  # Lanes, by the row that holds them.
    for place, row in enumerate(rows):
        row.arriving = sorted(held[source] for source in sources[place])
        held = {source: lane for source, lane in held.items() if last_reader[source] > place}
        row.passing = sorted(held.values())
        row.lane = min(set(range(len(held) + 1)).difference(row.passing))
        row.is_read = place in last_reader
        if row.is_read:
            held[place] = row.lane
