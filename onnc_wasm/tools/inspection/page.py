"""A report as one HTML page that needs no network."""

import base64
import functools
import hashlib
from collections import defaultdict
from pathlib import Path

import jinja2

from onnc_wasm.errors import hint
from onnc_wasm.support.templates import for_code
from onnc_wasm.support.text import bytes_text, flops_text, printable
from onnc_wasm.tools.inspection.records import Report
from onnc_wasm.tools.inspection.rows import rows_of
from onnc_wasm.tools.inspection.text import figures, provenance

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
    environment.globals["hint"] = hint
    return environment
