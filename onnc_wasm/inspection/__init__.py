"""Looks inside a model and its compiled plan. docs/python.md is the guide."""

from onnc_wasm.inspection.page import as_html
from onnc_wasm.inspection.records import Buffer, Call, Node, Operator, Plan, Report, Value
from onnc_wasm.inspection.survey import inspect
from onnc_wasm.inspection.text import as_json, as_text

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
