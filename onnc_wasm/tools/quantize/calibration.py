"""Finds the range that each 8-bit value should cover."""

from collections.abc import Collection
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from onnc_wasm.formats.arrays import Array
from onnc_wasm.tools.edit import files, graphs
from onnc_wasm.tools.quantize.placement import sole_reader
from onnc_wasm.tools.quantize.samples import Prober

Range: TypeAlias = tuple[float, float]

# Of a histogram over the whole range. There must be several to a step even if a range shrinks much.
_BINS = 8192


def calibrate(
    model: ir.Model, values: Collection[str], prober: Prober, percentile: float | None
) -> dict[str, Range]:
    """All that was seen, or all but what lies beyond `percentile` at each end. 0 is always in."""
    ranges = dict.fromkeys(values, (0.0, 0.0))
    partners = _partners(model.graph, values)

    def observed(name: str, results: dict[str, Array]) -> Array:
        # Relu(a + b) is the same for every a below -b, so the range need not reach further down.
        seen = results[name]
        return _finite(np.maximum(seen, -results[partners[name]]) if name in partners else seen)

    with prober.compiled(files.as_proto(model), values) as built:
        for results in prober.results(built, "calibrating"):
            for name, (low, high) in ranges.items():
                seen = observed(name, results)
                ranges[name] = float(seen.min(initial=low)), float(seen.max(initial=high))
        if percentile is None:
            return ranges
        counts = {name: np.zeros(_BINS, np.int64) for name in ranges}
        for results in prober.results(built, "finding percentiles"):
            for name, (low, high) in ranges.items():
                places = (observed(name, results).astype(np.float64) - low) / (high - low or 1)
                bins = np.minimum((places * _BINS).astype(np.intp), _BINS - 1)
                counts[name] += np.bincount(bins, minlength=_BINS)
    return {name: _trimmed(counts[name], *ranges[name], percentile) for name in ranges}


def _partners(graph: ir.Graph, values: Collection[str]) -> dict[str, str]:
    """For each value that serves only as the `a` of a `Relu(a + b)`, the `b`."""
    partners, named = {}, graphs.by_name(graphs.own_values(graph))
    for name in values:
        add = sole_reader(named[name])
        if add and add.op_type == "Add" and (after := sole_reader(add.outputs[0])):
            others = [n for n in map(graphs.name_of, add.inputs) if n != name and n in values]
            if others and after.op_type == "Relu":
                partners[name] = others[0]
    return partners


def _finite(values: Array) -> Array:
    finite = np.isfinite(values)
    return values.ravel() if finite.all() else values[finite]


def _trimmed(counts: Array, low: float, high: float, percentile: float) -> Range:
    tail, width = counts.sum() * (1 - percentile / 100), (high - low) / _BINS
    below = int(np.searchsorted(np.cumsum(counts), tail, "right"))
    above = int(np.searchsorted(np.cumsum(counts[::-1]), tail, "right"))
    trimmed = min(low + below * width, 0.0), max(high - above * width, 0.0)
    # What is nearly always 0 lies wholly in the tails, and trimming those would leave nothing.
    return trimmed if trimmed[1] - trimmed[0] > 2 * width else (low, high)
