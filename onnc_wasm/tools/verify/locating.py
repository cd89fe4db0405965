"""Finds the node at which a compiled model first leaves the reference."""

import bisect
from dataclasses import replace

import onnx_ir as ir

from onnc_wasm.errors import Error
from onnc_wasm.tools.edit import graphs
from onnc_wasm.tools.verify.compare import Comparison
from onnc_wasm.tools.verify.trial import Expected, Trial
from onnc_wasm.tools.verify.verdict import Fault


def locate(trial: Trial) -> Fault | None:
    """None if no node makes the wrong outputs, as when an input is also an output."""
    wrong = {name: found for name, found in trial.comparisons().items() if not found.agrees}
    subject = trial.expected.subject
    nodes = subject.reference.part(list(wrong)).graph
    makers = {
        name: node
        for node in nodes
        for name, value in graphs.by_name(node.outputs).items()
        if value.uses() or name in wrong
    }
    output = next((name for name in makers if name in wrong), None)
    if output is None:
        return None
    last_resort = _fault(makers[output], output, wrong[output])

    # A Constant cannot be wrong, and may be all of the weights.
    names = [name for name, node in makers.items() if node.op_type != "Constant" or name in wrong]
    try:
        reference = subject.expected(trial.expected.inputs, names)
        if all(reference.compare(name, trial.actual).agrees for name in wrong):
            remark = "onnxruntime gives what the compiled model does, so suspect the test data."
            return replace(last_resort, remark=remark)
        tensors = {name: array for name, array in reference.values.items() if name in makers}
        reference = replace(reference, values=tensors)
        found = _among_all(trial, reference) or _by_halving(trial, reference)
    except Error as error:
        return replace(last_resort, remark=f"The nodes before it could not be checked: {error}")
    return _fault(makers[found[0]], *found) if found else last_resort


def _among_all(trial: Trial, reference: Expected) -> tuple[str, Comparison] | None:
    """One build, in which every value is an output."""
    try:
        actual = trial.inner_values(list(reference.values))
    except Error:  # All the values at once may not fit in a module's memory.
        return None
    comparisons = ((name, reference.compare(name, actual)) for name in reference.values)
    return next(((name, found) for name, found in comparisons if not found.agrees), None)


def _by_halving(trial: Trial, reference: Expected) -> tuple[str, Comparison] | None:
    """A build for each probe. Outputs keep nodes from fusing, so only this finds a bad fusion."""
    names = list(reference.values)
    probed: dict[str, Comparison] = {}

    def is_wrong(name: str) -> bool:
        actual = trial.inner_values([name])
        probed[name] = reference.compare(name, actual)
        return not probed[name].agrees

    first = bisect.bisect_left(names, True, key=is_wrong)
    return (names[first], probed[names[first]]) if first < len(names) else None


def _fault(node: ir.Node, value: str, comparison: Comparison) -> Fault:
    return Fault(node.name or value, node.op_type, value, comparison.detail)
