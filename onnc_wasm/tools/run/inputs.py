"""A model's inputs: read from the files named on a command line, or made up from a seed."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnc_wasm.artifact.manifest import STRING_TYPE, Dimension, Manifest
from onnc_wasm.errors import Error, about, hint
from onnc_wasm.formats.array_files import read_npy, read_npz, read_pb, read_tensor_file
from onnc_wasm.formats.arrays import Array, converted, dense, is_float, is_text, shape_text
from onnc_wasm.formats.images import read_image
from onnc_wasm.formats.pixels import Preprocessing, frame_of, to_array
from onnc_wasm.host.feeds import COMPILED_IN
from onnc_wasm.tools.run.slots import InputSlot

Note = Callable[[str], None]  # Tells the user of something that was assumed.

UNKNOWN_WORD = "(unknown)"


@dataclass(frozen=True)
class _Item:
    """One tensor of a file: typed values, a .tensor's bare bytes, or None for an image."""

    path: Path
    content: Array | memoryview | None
    name: str | None = None  # The input that it is meant for, if anything says so.


def read_inputs(
    arguments: Sequence[str],
    slots: Sequence[InputSlot],
    steps: Preprocessing,
    note: Note | None = None,
    initialized: Sequence[str] = (),
) -> dict[str, Array]:
    """Each argument is FILE or NAME=FILE. Unnamed tensors fill the free inputs in order.

    The `initialized` inputs have no slots, and a tensor that is meant for one is refused.
    """
    names = [slot.name for slot in slots]
    items = [item for argument in arguments for item in _items(argument, names, initialized)]
    chosen: dict[str, _Item] = {}
    for item in sorted(items, key=lambda item: item.name is None):
        name = item.name or next((name for name in names if name not in chosen), None)
        if name is None:
            raise Error(f"{item.path}: one tensor too many; {_wanted(slots)}")
        if name in initialized:
            raise Error(
                f"{item.path}: input {name!r} has an initializer, which is compiled in, so it takes"
                f" no file; `onnc-wasm edit extract MODEL.onnx {hint('--input', name)} -o OUT.onnx`"
                " makes it a plain input"
            )
        if name in chosen:
            raise Error(f"input {name!r} is given twice: in {chosen[name].path} and in {item.path}")
        chosen[name] = item
    given = [(slot, chosen[slot.name]) for slot in slots if slot.name in chosen]
    inputs = {slot.name: _array(item, slot, steps) for slot, item in given}

    # Nothing in a model says how its images were scaled, and a wrong guess gives plausible junk.
    for slot, item in given:
        if note and item.content is None and is_float(slot.dtype) and steps.keeps_values:
            note(f"{item.path} goes in as 0-255; --imagenet, --scale, --mean and --std change that")
    return inputs


def require_all(inputs: dict[str, Array], slots: Sequence[InputSlot]) -> None:
    if missing := [slot for slot in slots if slot.name not in inputs]:
        raise Error(f"no file is given for input {', '.join(map(str, missing))}")


def fitted(array: Array, slot: InputSlot, path: Path) -> Array:
    """The array in the slot's type, with a batch axis of 1 if that is all that it lacks."""
    with about(f"{path}: for input {slot.name!r}"):
        array = converted(array, slot.dtype)
    for shape in (array.shape, (1, *array.shape)):
        if slot.admits(shape):
            return array.reshape(shape)
    raise Error(f"{path}: its shape is {shape_text(array.shape)}, which does not fit input {slot}")


def _items(argument: str, names: Sequence[str], initialized: Sequence[str]) -> list[_Item]:
    # Names and paths may both hold "=", so only an input's own name counts as a prefix.
    known = [*names, *initialized]
    name = max((name for name in known if argument.startswith(f"{name}=")), key=len, default=None)
    if name is None:
        if "=" in argument and not Path(argument).exists():
            raise Error(
                f"{argument}: neither a file nor NAME=FILE; "
                f"the inputs are named {', '.join(map(repr, names))} ({COMPILED_IN})"
            )
        return _items_in(Path(argument), names, known)
    path = Path(argument.removeprefix(f"{name}=")).expanduser()
    items = _items_in(path, [name], [name])
    if len(items) != 1:
        raise Error(f"{path}: holds {len(items)} tensors, and input {name!r} takes one")
    return [_Item(path, items[0].content, name)]


def _items_in(path: Path, names: Sequence[str], known: Sequence[str]) -> list[_Item]:
    match path.suffix.lower():
        case ".tensor":
            return [_Item(path, data) for data in read_tensor_file(path)]
        case ".npy":
            return [_Item(path, read_npy(path))]
        case ".pb":
            name, array = read_pb(path)
            return [_Item(path, array, name if name in known else None)]
        case ".npz":
            return _archived_items(path, names, known)
    return [_Item(path, None)]


def _archived_items(path: Path, names: Sequence[str], known: Sequence[str]) -> list[_Item]:
    arrays = read_npz(path)
    if named := [name for name in arrays if name in known]:
        return [_Item(path, arrays[name], name) for name in named]
    # A lone array leaves no doubt, and arr_0, arr_1 are numpy's names for positions.
    if len(arrays) == 1 or list(arrays) == [f"arr_{index}" for index in range(len(arrays))]:
        return [_Item(path, array) for array in arrays.values()]
    raise Error(
        f"{path}: its arrays are named {', '.join(map(repr, arrays))}, "
        f"but the inputs {', '.join(map(repr, names))}"
    )


def _array(item: _Item, slot: InputSlot, steps: Preprocessing) -> Array:
    if isinstance(item.content, np.ndarray):
        return fitted(item.content, slot, item.path)
    if is_text(slot.dtype):
        raise Error(f"{item.path}: input {slot} takes strings, in a .pb, .npy or .npz file")
    if slot.shape is None:
        flag = hint("--shape", f"{slot.name}=AxBxC")
        raise Error(f"{item.path}: has no shape, nor has input {slot.name!r}; give {flag}")
    if item.content is not None:
        return _from_bytes(item.content, slot, item.path)
    image = read_image(item.path)
    with about(f"{item.path}: an image does not suit input {slot.name!r}"):
        return to_array(image, frame_of(slot.shape, image.size, steps.nhwc), steps, slot.dtype)


def _from_bytes(data: memoryview, slot: InputSlot, path: Path) -> Array:
    """The byte count settles one open size. Beside another, an open batch is taken as 1."""
    shape = list(slot.shape or ())
    if shape and isinstance(shape[0], str) and sum(isinstance(n, str) for n in shape) > 1:
        shape[0] = 1
    open_sizes = sum(isinstance(size, str) for size in shape)
    if open_sizes > 1:
        flags = " ".join(hint("--dim", f"{size}=N") for size in shape if isinstance(size, str))
        remedy = f"for input {slot} give {flags}, or its --shape"
        raise Error(f"{path}: a .tensor file has no shapes; {remedy}")
    unit = slot.dtype.itemsize * math.prod(size for size in shape if isinstance(size, int))
    count = len(data) // unit if open_sizes and unit else 1
    if len(data) != count * unit:
        multiple = "a multiple of " if open_sizes else ""
        raise Error(f"{path}: holds {len(data)} bytes, but input {slot} takes {multiple}{unit}")
    values = np.frombuffer(data, slot.dtype)
    values = values if np.little_endian else values.byteswap()
    return dense(values.reshape([size if isinstance(size, int) else count for size in shape]))


def _wanted(slots: Sequence[InputSlot]) -> str:
    return f"the model takes {', '.join(map(str, slots)) or 'no inputs'}"


def seeded_inputs(
    manifest: Manifest, given: Mapping[str, Array], seed: int, run: int
) -> dict[str, Array]:
    """An array for each input not in `given`. Ranges take their bounds in the first runs."""
    rng = np.random.default_rng([seed % 2**64, run])
    sizes = {size.name: _seeded_size(rng, size, run) for size in manifest.dimensions}
    for port in manifest.inputs:
        if port.name in given:
            axes = zip(port.shape, given[port.name].shape, strict=True)
            sizes.update((name, size) for name, size in axes if isinstance(name, str))

    inputs = {}
    for port in manifest.inputs:
        if port.name not in given:
            shape = [sizes[size] if isinstance(size, str) else size for size in port.shape]
            if port.dtype == STRING_TYPE:
                words = np.array([*manifest.words, UNKNOWN_WORD], object)
                inputs[port.name] = np.asarray(rng.choice(words, shape), object)
            else:
                inputs[port.name] = _seeded_values(rng, port.dtype, shape, run).astype(port.dtype)
    return inputs


def _seeded_size(rng: np.random.Generator, size: Dimension, run: int) -> int:
    if size.typical is not None:
        return size.typical
    return (size.high, size.low)[run] if run < 2 else int(rng.integers(size.low, size.high + 1))


def _seeded_values(rng: np.random.Generator, dtype: str, shape: list[int], run: int) -> Array:
    if is_float(dtype):
        # Values in 0-1 suit images, Log and Sqrt; every other run has both signs.
        return rng.standard_normal(shape) if run % 2 else rng.random(shape)
    if dtype in ("int8", "uint8"):
        return rng.integers(0, 256, shape)
    # Wider integers are mostly indices and masks, for which only 0 and 1 are sure to be valid.
    return rng.integers(0, 2, shape)
