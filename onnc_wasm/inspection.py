"""The public names of tools/inspection."""

from onnc_wasm.tools.inspection.page import as_html
from onnc_wasm.tools.inspection.records import ArenaBuffer as Buffer
from onnc_wasm.tools.inspection.records import Call, Node, Operator, Plan, Report, Value
from onnc_wasm.tools.inspection.survey import inspect
from onnc_wasm.tools.inspection.text import as_json, as_text

__all__ = [
    "Buffer",
    "Call",
    "Node",
    "Operator",
    "Plan",
    "Report",
    "Value",
    "as_html",
    "as_json",
    "as_text",
    "inspect",
]
