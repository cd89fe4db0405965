"""Rounds a model's matrices to 4 bits in blocks, for onnxruntime's MatMulNBits."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from onnc_wasm.errors import Error
from onnc_wasm.formats.arrays import Array
from onnc_wasm.ir.integer import ACTIVATION_BLOCK
from onnc_wasm.reader import ModelSource, read_proto
from onnc_wasm.support import progress
from onnc_wasm.tools.edit import files, graphs
from onnc_wasm.tools.quantize.losses import LayerReport, QuantizationReport
from onnc_wasm.tools.quantize.placement import attribute, operand
from onnc_wasm.tools.quantize.preparation import in_float

BLOCK = ACTIVATION_BLOCK  # The least that the integer dot products take.
_DOMAIN = "com.microsoft"
_ZERO_POINT = 8
# The steps from zero that a block's largest value is tried at. Clipping it often pays.
_REACHES = (7, 7.5, 8, 8.5, 9)
_BLOCKS_AT_A_TIME = 1 << 12


@dataclass(frozen=True)
class _Rounded:
    codes: ir.Value  # [row, block, byte]
    scales: ir.Value
    error: float


def quantize_weights(
    model: ModelSource, *, keep_float: Collection[str] = ()
) -> tuple[onnx.ModelProto, QuantizationReport]:
    """The weights of MatMul and Gemm, and the embeddings. One that is both is stored once."""
    original = read_proto(model)
    result = in_float(original)
    layers = {node: found for node in result.graph.all_nodes() if (found := _matrix_of(node))}
    for name in keep_float:
        if name not in (names := {node.name or "" for node in layers}):
            raise graphs.not_found("layer", name, names)
    chosen = [node for node in layers if node.name not in keep_float]
    if not chosen:
        raise Error(
            "there is no MatMul, Gemm or embedding with constant float32 weights to quantise"
        )

    builder, rounded = graphs.GraphBuilder(result.graph), {}
    reports = [LayerReport(n.name or "", n.op_type, None, False) for n in layers if n not in chosen]
    for number, node in enumerate(chosen, 1):
        progress.report(f"rounding layer {number} of {len(chosen)}")
        weights, is_transposed = layers[node]
        rows = graphs.constant(weights).T if is_transposed else graphs.constant(weights)
        if layers[node] not in rounded:
            rounded[layers[node]] = _rounded(builder, graphs.name_of(weights), rows)
        reports.append(
            LayerReport(node.name or "", node.op_type, rounded[layers[node]].error, True)
        )
        _replace(builder, node, rounded[layers[node]], rows.shape)
    result.opset_imports.setdefault(_DOMAIN, 1)
    graphs.sort(result.graph)
    graphs.prune(result, result.graph.inputs)
    proto = files.as_proto(result)
    reports.sort(key=lambda layer: -(layer.error or 0))
    sizes = original.ByteSize(), len(files.serialised(proto))
    return proto, QuantizationReport(0, *sizes, {}, tuple(reports))


def _matrix_of(node: ir.Node) -> tuple[ir.Value, bool] | None:
    """The initializer, and whether blocks run down its columns."""
    is_lookup = node.op_type == "Gather" and attribute(node, "axis", 0) == 0
    if node.domain or not (is_lookup or node.op_type in ("MatMul", "Gemm")):
        return None
    weights = node.inputs[0 if is_lookup else 1]
    is_transposed = not (is_lookup or attribute(node, "transB", 0))
    while weights and (maker := weights.producer()) and maker.op_type in ("Identity", "Transpose"):
        is_transposed ^= maker.op_type == "Transpose" and attribute(maker, "perm", [1])[0] == 1
        weights = maker.inputs[0]
    if not (weights and weights.is_initializer()):
        return None
    matrix, bias = graphs.constant(weights), operand(node, 2)
    if matrix.dtype != np.float32 or matrix.ndim != 2 or min(matrix.shape) < BLOCK:
        return None
    if is_lookup and matrix.shape[not is_transposed] % BLOCK:
        return None
    columns = (matrix.shape[is_transposed],)
    is_plain = [attribute(node, name, 1) for name in ("alpha", "beta")] == [1, 1]
    is_plain &= bias is None or (bias.is_initializer() and graphs.constant(bias).shape == columns)
    fits = is_plain and not attribute(node, "transA", 0) and np.isfinite(matrix).all()
    return (weights, is_transposed) if fits else None


def _rounded(builder: graphs.GraphBuilder, name: str, rows: Array) -> _Rounded:
    blocks = np.pad(rows, ((0, 0), (0, -rows.shape[1] % BLOCK))).reshape(-1, BLOCK)
    parts = np.array_split(blocks, math.ceil(len(blocks) / _BLOCKS_AT_A_TIME))
    steps, scales, errors = map(np.concatenate, zip(*map(_nearest, parts), strict=True))
    codes = (steps + _ZERO_POINT).view(np.uint8).reshape(len(rows), -1, BLOCK)
    size = np.einsum("ij,ij->", blocks, blocks, dtype=np.float64)
    return _Rounded(
        builder.constant(f"{name}.codes", codes[..., ::2] | codes[..., 1::2] << 4),
        builder.constant(f"{name}.scales", scales.reshape(len(rows), -1)),
        math.sqrt(errors.sum() / size) if size else 0,
    )


def _nearest(blocks: Array) -> tuple[Array, Array, Array]:
    """Each block's steps, scale and squared error. A scale may be negative, so that the largest
    value lies on the side that has one more step."""
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1)
    units = np.divide(blocks, -peaks, np.zeros_like(blocks), where=peaks != 0)
    tried = np.stack([np.rint(units * r).clip(-_ZERO_POINT, _ZERO_POINT - 1) for r in _REACHES])
    # Least squares gives the scale for given steps, and how much of the block they then explain.
    overlaps = np.einsum("rij,ij->ri", tried, units)
    scales = overlaps / np.maximum(np.einsum("rij,rij->ri", tried, tried), 1)
    best = (scales * overlaps).argmax(0), np.arange(len(blocks))
    steps, scale = tried[best], scales[best] * -peaks[:, 0]
    misses = (blocks - steps * scale[:, None]).astype(np.float64)
    return steps.astype(np.int8), scale, np.einsum("ij,ij->i", misses, misses)


def _replace(
    builder: graphs.GraphBuilder, node: ir.Node, rounded: _Rounded, shape: tuple[int, ...]
) -> None:
    attributes = {"bits": 4, "block_size": BLOCK}
    if node.op_type == "Gather":
        name = graphs.name_of(rounded.codes)
        flat = builder.constant(f"{name}.shape", np.array([shape[0], -1]))
        table = builder.node("Reshape", [rounded.codes, flat], f"{name}.rows")
        node.op_type, inputs = "GatherBlockQuantized", [table, node.inputs[1], rounded.scales]
    else:
        bias = [None, None, node.inputs[2]] if operand(node, 2) else []
        node.op_type, inputs = "MatMulNBits", [node.inputs[0], rounded.codes, rounded.scales, *bias]
        attributes |= {"N": shape[0], "K": shape[1]}
    node.domain = _DOMAIN
    graphs.set_inputs(node, inputs)
    node.attributes.clear()
    node.attributes.update({name: ir.AttrInt64(name, value) for name, value in attributes.items()})
