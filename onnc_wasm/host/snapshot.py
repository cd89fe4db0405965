"""What runs have left in a model, taken out so that a copy can go on from there."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnc_wasm.artifact.abi import GENERATOR_BYTES, explain
from onnc_wasm.artifact.manifest import Port, Tie
from onnc_wasm.errors import Error
from onnc_wasm.host import feeds
from onnc_wasm.host.instance import Instance


@dataclass(frozen=True)
class Snapshot:
    generator: bytes  # Empty unless the model draws random numbers.
    sizes: dict[str, int]  # The state's.
    state: tuple[NDArray[Any], ...]  # Without the room to spare. Empty after a reset.

    @staticmethod
    def of(instance: Instance) -> "Snapshot":
        manifest = instance.description.manifest
        generator = _generator(instance).tobytes() if manifest.is_random else b""
        if not (manifest.state and instance.address("state", 0)):
            return Snapshot(generator, {}, ())
        sizes = _sizes(instance)
        for size in manifest.state_sizes:
            if not size.low <= sizes[size.name] <= size.high:
                raise Error(
                    f"the state's size {size.name!r} is {sizes[size.name]}, and a copy can take"
                    f" only {size.range_text}: reset the model first"
                )
        state = tuple(_part(instance, i, tie).copy() for i, tie in enumerate(manifest.state))
        return Snapshot(generator, {s.name: sizes[s.name] for s in manifest.state_sizes}, state)

    def restore(self, instance: Instance) -> None:
        """Into an instance of the same build that has not yet run."""
        manifest = instance.description.manifest
        if self.generator:
            _generator(instance)[:] = np.frombuffer(self.generator, np.uint8)
        if not self.state:
            return
        _table(instance)[:] = [self.sizes.get(size.name, 0) for size in manifest.dimensions]
        if status := instance.status("resize_state"):
            raise Error(explain(status, instance.detail()))
        for index, (tie, values) in enumerate(zip(manifest.state, self.state, strict=True)):
            _part(instance, index, tie)[...] = values


def _generator(instance: Instance) -> NDArray[np.uint8]:
    if not instance.has("random_state"):
        raise Error("this build cannot hand its random numbers on to a copy: build it again")
    return instance.view("random_state", (), GENERATOR_BYTES)


def _table(instance: Instance) -> NDArray[np.int32]:
    count = len(instance.description.manifest.dimensions)
    return instance.view("sizes", (), 4 * count).view(np.int32)


def _sizes(instance: Instance) -> dict[str, int]:
    names = (size.name for size in instance.description.manifest.dimensions)
    return dict(zip(names, _table(instance).tolist(), strict=True))


def _part(instance: Instance, index: int, tie: Tie) -> NDArray[Any]:
    """The places in use, where they lie."""
    sizes = _sizes(instance)
    used = Port(tie.input, tie.dtype, tie.shape)
    axes = (tie.room if tie.room and axis == tie.axis else n for axis, n in enumerate(tie.shape))
    whole = Port(tie.input, tie.dtype, tuple(axes))
    memory = instance.view("state", (index,), feeds.byte_count(whole, sizes))
    values = memory.view(feeds.dtype_of(whole)).reshape(feeds.resolve(whole, sizes))
    places: Any = (*map(slice, feeds.resolve(used, sizes)), ...)  # With `...` a scalar is a view.
    return np.asarray(values[places])
