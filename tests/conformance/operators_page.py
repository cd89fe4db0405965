"""Writes the tables of docs/operators.md from the registry and the list of node tests."""

from collections import Counter, defaultdict
from pathlib import Path

import onnx

from onnc_wasm.lower.nodes import definitions, registry
from tests.conformance import node_tests

PAGE = Path(__file__).resolve().parents[2] / "docs" / "operators.md"
MARK = "<!-- The rest is written by `python -m tests.conformance.node_tests --update`. -->"
DOMAINS = {"": "ai.onnx"}


def render():
    """The page as it should be. The text above the mark is kept."""
    outcomes, tested = node_tests.listed(), _operators_of_tests()
    passed = [name for name, text in outcomes.items() if text == node_tests.PASSES]
    totals, passes = Counter(map(tested.get, outcomes)), Counter(map(tested.get, passed))
    kinds = Counter(map(node_tests.kind, outcomes.values()))
    version = ".".join(onnx.__version__.split(".")[:2])
    lines = [
        PAGE.read_text().partition(MARK)[0] + MARK,
        "\n## Conformance\n",
        f"{len(passed):,} of the {len(outcomes):,} node tests of onnx {version} pass in wasmtime,"
        " at their own tolerances.",
        f"{kinds[node_tests.REFUSED]} are refused. The other {kinds[node_tests.FLAWED]} expect"
        " values that are at fault, and are held to corrected ones.",
        "`tests/conformance/node_tests.txt` gives the reason for each.",
        "\nAn operator marked * is expanded from ONNX's own definition of it.",
    ]
    for domain, operators in sorted(_operators().items()):
        lines.append(f"\n## {DOMAINS.get(domain, domain)}\n")
        rows, absent = [], []
        for name in sorted(operators):
            key = (domain, name)
            score = f"{passes[key]} of {totals[key]}" if totals[key] else ""
            if (since := _first_opset(domain, name)) is None:
                absent.append(name)
            else:
                star = "" if key in registry.registered() else " *"
                rows.append(f"| {name}{star} | {since} | {score} |")
        if rows:
            lines += ["| operator | from opset | node tests |", "|---|---|---|", *rows]
        if absent:
            lines.append("\n" * bool(rows) + f"Not supported: {', '.join(absent)}.")
    return "\n".join(lines) + "\n"


def _operators():
    found = defaultdict(set)
    standard = [(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()]
    for domain, name in (*standard, *registry.registered()):
        found[domain].add(name)
    return found


def _first_opset(domain, name):
    history = onnx.defs.get_all_schemas_with_history()
    versions = sorted(s.since_version for s in history if (s.domain, s.name) == (domain, name))
    if (since := registry.registered().get((domain, name))) is not None:
        return max(since, min(versions, default=1))
    return next((v for v in versions if definitions.exists(domain, name, v)), None)


def _operators_of_tests():
    """A test of an expanded definition counts for the operator that it stands for."""
    cases = node_tests.cases()

    def operator(name):
        nodes = cases.get(name.partition("_expanded")[0], cases[name]).model.graph.node
        return nodes[-1].domain, nodes[-1].op_type

    return {name: operator(name) for name in cases}
