"""Finds the outputs that feed inputs on the next run: by the user's patterns, or by their names."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence

import onnx

from onnc_wasm.errors import Error, hint
from onnc_wasm.reader.bindings import declared_shape
from onnc_wasm.reader.model import OnnxGraph

_NAMES_SHOWN = 6
# How exporters name an output after the input that it feeds.
_CUSTOMS = (
    *(("present*", f"{past}*") for past in ("past_key_values", "past")),
    *((f"{new}*", "*") for new in ("new_", "next_", "out_", "output_", "updated_")),
    *((f"*{out}", "*") for out in ("_out", "_new", "_next", "N", "n")),
    *(("*_out", "*_in"), ("out_*", "in_*"), ("output_*", "input_*"), ("*n", "*0")),
)


def find_ties(
    inputs: Sequence[str], outputs: Sequence[str], patterns: Mapping[str, str]
) -> dict[str, str]:
    """The output that feeds each tied input."""
    is_text = isinstance(patterns, Mapping) and all(
        isinstance(name, str) for pair in patterns.items() for name in pair
    )
    if not is_text:
        raise Error(f"the state must map outputs' names to inputs' names, not be {patterns!r}")
    ties: dict[str, str] = {}
    for source, target in patterns.items():
        flag = _flag(source, target)
        if source.count("*") != target.count("*"):
            raise Error(f"{flag}: both sides must have the same number of *")
        if not (pairs := list(_pairs(source, target, outputs))):
            swapped = any(name in inputs for _, name in _pairs(target, source, outputs))
            advice = f"the output comes first, as in {_flag(target, source)}"
            advice = advice if swapped else f"the outputs are {_listed(outputs)}"
            raise Error(f"{flag}: no output matches {source!r}; {advice}")
        for output, name in pairs:
            if name not in inputs:
                raise Error(
                    f"{flag}: output {output!r} would feed {name!r}, which is no input;"
                    f" the inputs are {_listed(inputs)}"
                )
            if ties.setdefault(name, output) != output:
                raise Error(f"outputs {ties[name]!r} and {output!r} cannot both feed {name!r}")
    if ties and set(outputs) <= set(ties.values()):
        raise Error("every output is tied to an input, so a run would return nothing")
    return {name: ties[name] for name in inputs if name in ties}


def check_last(graph: OnnxGraph, names: Sequence[str], tied: Container[str]) -> None:
    if isinstance(names, str):
        raise Error(f"last must be a list of outputs' names, not {names!r}")
    for name in names:
        flag = hint("--last", str(name))
        if name not in graph.outputs:
            raise Error(f"{flag}: there is no such output; they are {_listed(graph.outputs)}")
        if name in tied:
            raise Error(f"{flag}: that output is state, which no run returns")


def tie_notes(proto: onnx.GraphProto, graph: OnnxGraph) -> list[str]:
    """Tells of the pairs that look like state. Each flag ties those and no others."""
    declared = {value.name: value for value in (*proto.input, *proto.output)}
    flags: list[str] = []
    seen: dict[str, str] = {}
    for source, target in _CUSTOMS:
        pairs = list(_pairs(source, target, graph.outputs))
        fitting = [
            (output, name)
            for output, name in pairs
            if name in graph.inputs and name not in seen and output not in seen.values()
            if output in declared and _look_alike(declared[output], declared[name])
        ]
        if len(fitting) == len(pairs) > 1:
            dot = "." * all(output.startswith("present.") for output, _ in pairs)
            flags.append(_flag(source.replace("*", f"{dot}*"), target.replace("*", f"{dot}*")))
        else:
            flags += (_flag(*pair) for pair in fitting)
        seen |= {name: output for output, name in fitting}
    if not flags or set(seen.values()) >= set(graph.outputs):
        return []
    subject = "1 output seems" if len(seen) == 1 else f"{len(seen)} outputs seem"
    return [f"{subject} to feed the next run; {' '.join(flags)} keeps such state in the module"]


def _pairs(source: str, target: str, outputs: Sequence[str]) -> Iterator[tuple[str, str]]:
    pattern = re.compile("(.*)".join(map(re.escape, source.split("*"))), re.DOTALL)
    for output in outputs:
        if match := pattern.fullmatch(output):
            parts = zip(target.split("*"), (*match.groups(), ""), strict=True)
            yield output, "".join(text + matched for text, matched in parts)


def _look_alike(output: onnx.ValueInfoProto, fed: onnx.ValueInfoProto) -> bool:
    if output.type.tensor_type.elem_type not in (0, fed.type.tensor_type.elem_type):
        return False
    ours, theirs = declared_shape(output), declared_shape(fed)
    if ours is None or theirs is None:
        return True
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(a == b or str in (type(a), type(b)) for a, b in pairs)


def _flag(source: str, target: str) -> str:
    return hint("--state", f"{source}={target}")


def _listed(names: Sequence[str]) -> str:
    others = len(names) - _NAMES_SHOWN
    shown = ", ".join(map(repr, names[:_NAMES_SHOWN])) or "none"
    return shown + f" and {others} more" * (others > 0)
