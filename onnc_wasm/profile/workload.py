"""The inputs to time a model on: the user's files, and seeded values for the rest."""

from collections.abc import Sequence
from dataclasses import replace

from onnc_wasm.artifact.manifest import Manifest
from onnc_wasm.formats.pixels import Preprocessing
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.reader import Bindings
from onnc_wasm.running.inputs import read_inputs
from onnc_wasm.running.slots import compiled_slots
from onnc_wasm.verify.seeded import seeded_inputs


def workload(manifest: Manifest, files: Sequence[str], sizes: Bindings) -> dict[str, Array]:
    """A size that varies is at its largest, unless a file or `sizes` settles it."""
    slots = compiled_slots(manifest, sizes)
    given = read_inputs(files, slots, Preprocessing())
    chosen = {
        name: extent
        for port, slot in zip(manifest.inputs, slots, strict=True)
        for name, extent in zip(port.shape, slot.shape or (), strict=False)
        if isinstance(extent, int)
    }
    narrowed = tuple(
        replace(size, low=chosen[size.name], high=chosen[size.name])
        if size.name in chosen
        else size
        for size in manifest.dimensions
    )
    return given | seeded_inputs(replace(manifest, dimensions=narrowed), given, seed=0, run=0)
