"""The steps from a float model to a quantised one."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike

from onnc_wasm.errors import Error
from onnc_wasm.formats.pixels import Preprocessing
from onnc_wasm.limits import LOOP_LIMIT
from onnc_wasm.reader import Bindings, ModelSource, read_proto
from onnc_wasm.reader.bindings import Extent
from onnc_wasm.tools.edit import files, graphs
from onnc_wasm.tools.quantize import qdq
from onnc_wasm.tools.quantize.calibration import Range, calibrate
from onnc_wasm.tools.quantize.losses import LayerLoss, LayerReport, Loss, QuantizationReport
from onnc_wasm.tools.quantize.placement import is_embedding, is_layer, place
from onnc_wasm.tools.quantize.preparation import OPSET, prepared
from onnc_wasm.tools.quantize.samples import Folder, Prober, Sample, Samples, sized_for
from onnc_wasm.tools.run.slots import graph_slots

# Folding changes only the last bits. A wrong conversion between opsets changes far more.
_MAX_PREPARATION_ERROR = 0.02
# Each of these takes two builds' worth of time, and a few settle the figures.
_LAYER_SAMPLES = 32
_OUTPUT_SAMPLES = 64


def quantize(
    model: ModelSource,
    samples: str | os.PathLike[str] | Sequence[Sample],
    *,
    percentile: float | None = None,
    keep_float: Collection[str] = (),
    keep_worst: int = 0,
    images: Preprocessing | None = None,
    dims: Mapping[str, Extent] | None = None,
    shapes: Mapping[str, Sequence[Extent]] | None = None,
    consts: Mapping[str, ArrayLike] | None = None,
    loop_limit: int = LOOP_LIMIT,
    progress: bool = False,
) -> tuple[onnx.ModelProto, QuantizationReport]:
    """`samples` is a folder, or the inputs of each run. Sizes are bound only to run those."""
    if percentile is not None and not 50 < percentile <= 100:
        raise Error(f"the percentile must be above 50 and at most 100, not {percentile}")
    if keep_worst < 0:
        raise Error(f"{keep_worst} layers cannot be kept")
    original = read_proto(model)
    given = Bindings(dims or {}, shapes or {}, consts or {}, loop_limit=loop_limit)
    found = _samples(samples, original, given, images or Preprocessing("resize"))
    prober = Prober(found, sized_for(original, found, given), progress)

    result = prepared(original, prober)
    _check_unchanged(result, original, prober)
    graph = result.graph
    layers = [node for node in graph if is_layer(node)]
    embeddings = [node for node in graph if is_embedding(node)]
    for name in keep_float:
        if name not in (names := {node.name or "" for node in (*layers, *embeddings)}):
            raise graphs.not_found("layer", name, names)
    candidates = [layer for layer in layers if layer.name not in keep_float]
    if not layers:
        raise Error("the model has no Conv, Gemm or MatMul with constant float32 weights")
    if len(candidates) <= keep_worst:
        raise Error(f"all {len(layers)} layer(s) would stay in float")

    # Keeping a layer in float only takes values out of these.
    owners = place(graph, candidates).owners
    ranges = calibrate(result, owners, prober, percentile)
    losses = _layer_losses(result, candidates, owners, ranges, prober)
    ranked = sorted(candidates, key=lambda layer: -losses[layer].relative)
    chosen, tables = ranked[keep_worst:], [n for n in embeddings if n.name not in keep_float]
    builder = graphs.GraphBuilder(graph)
    for layer in chosen:
        qdq.correct_bias(builder, layer, losses[layer].drift)
    qdq.rewrite(result, place(graph, chosen), tables, ranges)

    errors, quantized = {n: loss.relative for n, loss in losses.items()}, {*chosen, *tables}
    described = tuple(
        LayerReport(node.name or "", node.op_type, errors.get(node), node in quantized)
        for node in dict.fromkeys([*ranked, *layers, *embeddings])
    )
    proto = files.as_proto(result)
    sizes = original.ByteSize(), len(files.serialised(proto))
    return proto, QuantizationReport(
        len(found), *sizes, _output_losses(proto, original, prober), described
    )


def _samples(
    samples: str | os.PathLike[str] | Sequence[Sample],
    model: onnx.ModelProto,
    given: Bindings,
    images: Preprocessing,
) -> Samples:
    if isinstance(samples, str | os.PathLike):
        return Folder.of(Path(samples), graph_slots(model.graph, given), images)
    if not samples:
        raise Error("there are no samples to calibrate on")
    return samples


def _check_unchanged(model: ir.Model, original: onnx.ModelProto, prober: Prober) -> None:
    """onnx's converter has been known to change what a model computes."""
    if model.opset_imports == {each.domain: each.version for each in original.opset_import}:
        return
    for name, loss in _output_losses(files.as_proto(model), original, prober, 1).items():
        if loss.misshapen or loss.relative > _MAX_PREPARATION_ERROR:
            raise Error(
                f"moving the model to opset {OPSET} changed its output {name!r} ({loss}); "
                f"export it at opset {OPSET} or later"
            )


def _output_losses(
    model: onnx.ModelProto, original: onnx.ModelProto, prober: Prober, limit: int = _OUTPUT_SAMPLES
) -> dict[str, Loss]:
    losses = {port.name: Loss() for port in original.graph.output}
    with prober.compiled(model) as changed, prober.compiled(original) as reference:
        runs = prober.results(changed, "comparing", limit), prober.results(reference, limit=limit)
        for actual, expected in zip(*runs, strict=True):
            for name, loss in losses.items():
                loss.add(actual[name], expected[name])
    return losses


def _layer_losses(
    model: ir.Model,
    layers: Sequence[ir.Node],
    owners: Mapping[str, str],
    ranges: Mapping[str, Range],
    prober: Prober,
) -> dict[ir.Node, LayerLoss]:
    """For each layer, when it alone has its input and its weights rounded."""
    writer, names = qdq.QdqWriter(model.graph, owners, ranges), {}
    for layer in layers:
        inputs, name = writer.layer_inputs(layer), graphs.name_of(layer.outputs[0])
        twin = writer.node(layer.op_type, inputs, f"{name}.twin", **layer.attributes)
        names[layer] = graphs.name_of(twin), name
    with_twins = files.as_proto(model)
    graphs.prune(model, model.graph.inputs)  # No output needs them.
    losses = {layer: LayerLoss() for layer in layers}
    with prober.compiled(with_twins, (name for pair in names.values() for name in pair)) as built:
        for results in prober.results(built, "ranking layers", _LAYER_SAMPLES):
            for layer, (rounded, exact) in names.items():
                losses[layer].add(results[rounded], results[exact])
    return losses
