"""Compiles a model just to run it, for the inputs that are at hand."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx

from onnc_wasm.artifact.manifest import Manifest
from onnc_wasm.compiler import instantiate, plan
from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array
from onnc_wasm.host import Model
from onnc_wasm.ir.primitives import Require
from onnc_wasm.ir.sizes import is_open
from onnc_wasm.reader import Bindings, ModelSource, read
from onnc_wasm.reader.bindings import Extent, declared_shape
from onnc_wasm.tools.build import Build, build

BUILT_SUFFIXES = (".wasm", ".so", ".dylib")

# Shapes, axes, pads and scales are scalars or short lists.
_MAX_SETTING_SIZE = 64


@contextlib.contextmanager
def temporary_build(
    model: onnx.ModelProto, bindings: Bindings, target: str = "wasm", products: str | None = None
) -> Iterator[Build]:
    with tempfile.TemporaryDirectory(prefix="onnc-wasm-") as folder:
        yield build(model, folder, target=target, products=products, **vars(bindings))


def compile_and_load(model: onnx.ModelProto, bindings: Bindings, seed: int | None = None) -> Model:
    return instantiate(plan(model, **vars(bindings)), seed)


def run_on(model: Model, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Leaves out the inputs that the build has fixed, or has no use for."""
    return model.run({port.name: inputs[port.name] for port in model.manifest.inputs})


def bindings_for(model: onnx.ModelProto, inputs: Mapping[str, Array], given: Bindings) -> Bindings:
    """Adds to `given` the inputs' sizes, and the values of those inputs that decide shapes."""
    shapes: dict[str, Sequence[Extent]] = {}
    for value in model.graph.input:
        if value.name in inputs:
            shape = inputs[value.name].shape
            axes = zip(declared_shape(value) or shape, shape, strict=False)
            shapes[value.name] = [given.dims.get(str(axis), size) for axis, size in axes]
    sized = replace(given, shapes={**shapes, **given.shapes})

    def fixing(values: Mapping[str, Array]) -> Bindings:
        return replace(sized, consts={**sized.consts, **values})

    settings = {k: a for k, a in inputs.items() if a.ndim <= 1 and a.size <= _MAX_SETTING_SIZE}
    if not settings or _lowers(model, sized):
        return sized
    # A fixed input is folded away and no longer exercised, so fix no more than are needed.
    for name in list(settings):
        fewer = {other: array for other, array in settings.items() if other != name}
        if _lowers(model, fixing(fewer)):
            settings = fewer
    return fixing(settings)


def checks_of(model: ModelSource, manifest: Manifest, **options: Any) -> list[Require]:
    """What a build with that manifest asks of its open sizes. `options` are those of `plan`."""
    return plan(model, **options).graph.checks if manifest.typical_sizes else []


def stays_open(model: onnx.ModelProto, given: Bindings) -> bool:
    """Whether `build` would leave a size of the inputs open."""
    try:
        inputs = read(model, given).inputs.values()
    except Error:
        return False
    return any(is_open(size) for port in inputs for size in port.shape) and _lowers(model, given)


def _lowers(model: onnx.ModelProto, bindings: Bindings) -> bool:
    try:
        plan(model, **vars(bindings))
    except Error:
        return False
    return True
