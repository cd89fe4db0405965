"""Makes up inputs for a model that comes with none."""

from collections.abc import Mapping

import numpy as np

from onnc_wasm.artifact.manifest import Dimension, Manifest
from onnc_wasm.formats.arrays import Array, is_float


def seeded_inputs(
    manifest: Manifest, given: Mapping[str, Array], seed: int, run: int
) -> dict[str, Array]:
    """An array for each input not in `given`. Open sizes take their bounds in the first runs."""
    rng = np.random.default_rng([seed % 2**64, run])
    sizes = {size.name: _size(rng, size, run) for size in manifest.dimensions}
    for port in manifest.inputs:
        if port.name in given:
            axes = zip(port.shape, given[port.name].shape, strict=True)
            sizes.update((name, size) for name, size in axes if isinstance(name, str))

    inputs = {}
    for port in manifest.inputs:
        if port.name not in given:
            shape = [sizes[size] if isinstance(size, str) else size for size in port.shape]
            inputs[port.name] = _values(rng, port.dtype, shape, run).astype(port.dtype)
    return inputs


def _size(rng: np.random.Generator, size: Dimension, run: int) -> int:
    return (size.high, size.low)[run] if run < 2 else int(rng.integers(size.low, size.high + 1))


def _values(rng: np.random.Generator, dtype: str, shape: list[int], run: int) -> Array:
    if is_float(dtype):
        # Values in 0-1 suit images, Log and Sqrt; every other run has both signs.
        return rng.standard_normal(shape) if run % 2 else rng.random(shape)
    if dtype in ("int8", "uint8"):
        return rng.integers(0, 256, shape)
    # Wider integers are mostly indices and masks, for which only 0 and 1 are sure to be valid.
    return rng.integers(0, 2, shape)
