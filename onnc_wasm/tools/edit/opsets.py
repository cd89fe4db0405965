"""Moves a model to a newer version of an operator set without changing what it computes."""

import onnx
import onnx.inliner
import onnx.version_converter

from onnc_wasm.errors import Error
from onnc_wasm.tools.edit.graphs import with_subgraphs


def versions(model: onnx.ModelProto) -> dict[str, int]:
    return {opset.domain: opset.version for opset in model.opset_import}


def schema(operator: str, version: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(operator, version, domain)
    except onnx.defs.SchemaError:
        return None


def inline_functions(model: onnx.ModelProto) -> None:
    if model.functions:
        try:
            model.CopyFrom(onnx.inliner.inline_local_functions(model, convert_version=True))
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise Error(f"cannot inline the model's functions: {error}") from None


def require(model: onnx.ModelProto, domain: str, version: int) -> None:
    """Makes the model import at least that version."""
    current = versions(model).get(domain)
    if current is None:
        model.opset_import.add(domain=domain, version=version)
    elif current < version:
        inline_functions(model)
        if changed := _changed_operators(model, domain, current, version):
            _convert(model, domain, version, changed)
        for opset in model.opset_import:
            if opset.domain == domain:
                opset.version = version


def _changed_operators(model: onnx.ModelProto, domain: str, old: int, new: int) -> list[str]:
    nodes = (node for graph in with_subgraphs(model.graph) for node in graph.node)
    used = {node.op_type for node in nodes if node.domain == domain}
    return sorted(
        operator
        for operator in used
        if (latest := schema(operator, new, domain)) is None or latest.since_version > old
    )


def _convert(model: onnx.ModelProto, domain: str, version: int, changed: list[str]) -> None:
    refusal = f"cannot move {', '.join(changed)} to version {version} of {domain or 'ai.onnx'}"
    if domain:
        raise Error(f"{refusal}: only standard operators can be converted")
    try:
        model.CopyFrom(onnx.version_converter.convert_version(model, version))
    except (
        RuntimeError,
        ValueError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise Error(f"{refusal}: {error}") from None
