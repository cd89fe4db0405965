"""Measures what `build --weights` costs at the outputs."""

from typing import Any

from onnc_wasm import compiler
from onnc_wasm.errors import Error
from onnc_wasm.reader import ModelSource
from onnc_wasm.tools.quantize.losses import Loss
from onnc_wasm.tools.verify.seeded import seeded_inputs


def output_notes(model: ModelSource, weights: str, **options: Any) -> list[str]:
    """Runs the model with narrow weights and with its own. `options` are those of `plan`."""
    results = []
    for storage in (weights, None):
        with compiler.instantiate(compiler.plan(model, weights=storage, **options)) as built:
            try:
                # In this run of the series, floats have both signs and sizes are not at a bound.
                results.append(built.run(seeded_inputs(built.manifest, {}, seed=0, run=3)))
            except Error as error:
                return [f"the outputs were not compared, as random inputs do not suit: {error}"]
    actual, expected = results
    notes = []
    for name in expected:
        loss = Loss()
        loss.add(actual[name], expected[name])
        notes.append(f"output {name!r} on random inputs: {loss}")
    return notes
