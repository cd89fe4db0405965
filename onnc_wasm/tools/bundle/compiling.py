"""Builds a model so that it takes whatever onnxruntime would, and says what its file declares."""

import contextlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from onnc_wasm.artifact.manifest import Manifest, Port, Tie, item_names
from onnc_wasm.errors import Error
from onnc_wasm.reader import Bindings, ModelSource
from onnc_wasm.reader.bindings import Extent, declared_shape, initialized_inputs
from onnc_wasm.reader.tensors import dtype_of
from onnc_wasm.tools.build import build

LOADER = "load.mjs"

# The module keeps these as float32, so they could not be handed out as they lie.
_HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


@dataclass(frozen=True)
class Compiled:
    files: dict[str, bytes]  # Those that JavaScript needs.
    manifest: Manifest
    notes: tuple[str, ...] = ()


def compile_open(
    model: Path, graph: onnx.GraphProto, shapes: Mapping[str, Sequence[Extent]], **options: Any
) -> Compiled:
    """With every size open and the caches as state, as far as the model allows either."""
    inputs = fed_inputs(graph)
    shapes = {value.name: shapes[value.name] for value in inputs if value.name in shapes}
    axes = [(value.name, axis) for value in inputs for axis in declared_shape(value) or ()]
    settled = {axis for name, axis in axes if name in shapes}
    dims = {axis: (0, None) for _, axis in axes if isinstance(axis, str) and axis not in settled}
    options["shapes"], notes = shapes, []
    if ties := _caches(graph):
        try:
            compiled = compile_for_javascript(model, dims=dims, state=ties, **options)
            if any(tie.is_cache for tie in compiled.manifest.state):
                return compiled
        except Error as error:
            notes.append(f"each run copies its caches, which cannot be state: {error}")
    if dims:
        with contextlib.suppress(Error):
            return replace(compile_for_javascript(model, dims=dims, **options), notes=(*notes,))
        notes.append("it compiles only with its open leading sizes taken as 1")
    return replace(compile_for_javascript(model, **options), notes=(*notes,))


def compile_for_javascript(model: ModelSource, **options: Any) -> Compiled:
    with tempfile.TemporaryDirectory() as scratch:
        built = build(model, scratch, **options)
        loader = f"{built.manifest.name}.mjs"
        # The package's list has globs for odd names, so go by how each name ends.
        listed = json.loads((built.folder / "package.json").read_bytes())["files"]
        start = len(built.manifest.name)
        wanted = {name[start:] for name in listed} - {".d.mts"}
        files = {
            LOADER if name == loader else name: (built.folder / name).read_bytes()
            for name in built.files
            if name[start:] in wanted and name != "package.json"
        }
    return Compiled(files, built.manifest)


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = set(initialized_inputs(graph, Bindings()))
    return [value for value in graph.input if value.name not in weights]


def signature(graph: onnx.GraphProto, manifest: Manifest | None = None) -> dict[str, Any]:
    """onnxruntime's metadata. An output that is no tensor is listed as the tensors it became."""
    ports: dict[str, Port | Tie] = {}
    if manifest:
        ports = {p.name: p for p in manifest.outputs} | {t.output: t for t in manifest.state}
    outputs = []
    for value in graph.output:
        if value.type.tensor_type.elem_type:
            outputs.append(_metadata(value))
            continue
        for name in [value.name] if value.name in ports else item_names(value.name, ports):
            port = ports[name]
            kind = "string" if isinstance(port, Port) and port.labels else port.dtype
            outputs.append({"name": name, "isTensor": True, "type": kind, "shape": port.shape})
    return {
        "inputs": [_metadata(value) for value in fed_inputs(graph)],
        "outputs": outputs,
        "scalars": [value.name for value in graph.input if declared_shape(value) == []],
    }


def _metadata(value: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = value.type.tensor_type
    is_text = tensor.elem_type == onnx.TensorProto.STRING
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param
        for dim in tensor.shape.dim
    ]
    kind = "string" if is_text else dtype_of(tensor.elem_type).name
    return {"name": value.name, "isTensor": True, "type": kind, "shape": shape}


def _caches(graph: onnx.GraphProto) -> dict[str, str]:
    """The input that each `present*` output feeds, as optimum and onnxruntime-genai name them."""
    inputs = {value.name: value for value in fed_inputs(graph)}
    ties = {}
    for output in (value.name for value in graph.output if value.name.startswith("present")):
        for past in ("past_key_values", "past"):
            fed = inputs.get(output.replace("present", past, 1))
            if fed and fed.type.tensor_type.elem_type not in _HALVES and "*" not in output:
                ties[output] = fed.name
    return ties
