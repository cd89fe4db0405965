"""The steps from a float model to a quantised one."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import onnx
from numpy.typing import ArrayLike

from onnc_wasm.errors import Error
from onnc_wasm.formats.pixels import Preprocessing
from onnc_wasm.limits import LOOP_LIMIT
from onnc_wasm.reader import Bindings, ModelSource, read_proto
from onnc_wasm.reader.bindings import Extent
from onnc_wasm.tools.edit import files, graphs
from onnc_wasm.tools.quantize import losses, qdq
from onnc_wasm.tools.quantize.calibration import calibrate
from onnc_wasm.tools.quantize.network import Network
from onnc_wasm.tools.quantize.placement import place
from onnc_wasm.tools.quantize.preparation import OPSET, prepare
from onnc_wasm.tools.quantize.probing import Prober
from onnc_wasm.tools.quantize.report import Layer, Report
from onnc_wasm.tools.quantize.samples import Folder, Sample, Samples, sized_for
from onnc_wasm.tools.run.slots import graph_slots

# Folding changes only the last bits. A wrong conversion between opsets changes far more.
_MAX_PREPARATION_ERROR = 0.02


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
) -> tuple[onnx.ModelProto, Report]:
    """`samples` is a folder, or the inputs of each run. Sizes are bound only to run those."""
    if percentile is not None and not 50 < percentile <= 100:
        raise Error(f"the percentile must be above 50 and at most 100, not {percentile}")
    if keep_worst < 0:
        raise Error(f"{keep_worst} layers cannot be kept")
    original = read_proto(model)
    given = Bindings(dims or {}, shapes or {}, consts or {}, loop_limit=loop_limit)
    found = _samples(samples, original, given, images or Preprocessing("resize"))
    prober = Prober(found, sized_for(original, found, given), progress)

    result = files.editable(original)
    prepare(result, prober)
    _check_unchanged(result, original, prober)
    network = Network(result.graph)
    layers = [node for node in result.graph.node if network.is_layer(node)]
    embeddings = [node for node in result.graph.node if network.is_embedding(node)]
    for name in keep_float:
        if name not in (names := {node.name for node in (*layers, *embeddings)}):
            raise graphs.not_found("layer", name, names)
    candidates = [layer for layer in layers if layer.name not in keep_float]
    if not layers:
        raise Error("the model has no Conv, Gemm or MatMul with constant float32 weights")
    if len(candidates) <= keep_worst:
        raise Error(f"all {len(layers)} layer(s) would stay in float")

    everywhere = place(network, candidates)
    # Keeping a layer in float only takes values out of these.
    ranges = calibrate(result, everywhere.grids, prober, percentile)
    measured = losses.in_layers(result, candidates, everywhere.grids, ranges, prober)
    ranked = sorted(zip(measured, candidates, strict=True), key=lambda pair: -pair[0].relative)
    for loss, layer in ranked[keep_worst:]:
        qdq.correct_bias(network, layer, loss.drift)
    described = [
        *(
            Layer(n.name, n.op_type, e.relative, rank >= keep_worst)
            for rank, (e, n) in enumerate(ranked)
        ),
        *(Layer(n.name, n.op_type, None, False) for n in layers if n.name in keep_float),
    ]
    described += (Layer(n.name, n.op_type, None, n.name not in keep_float) for n in embeddings)
    placement = place(network, [layer for _, layer in ranked[keep_worst:]])
    qdq.rewrite(network, placement, [n for n in embeddings if n.name not in keep_float], ranges)

    outputs = losses.at_outputs(result, original, prober)
    sizes = original.ByteSize(), len(files.serialised(result))
    return result, Report(len(found), *sizes, outputs, tuple(described))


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


def _check_unchanged(model: onnx.ModelProto, original: onnx.ModelProto, prober: Prober) -> None:
    """onnx's converter has been known to change what a model computes."""
    if list(model.opset_import) == list(original.opset_import):
        return
    for name, loss in losses.at_outputs(model, original, prober, most=1).items():
        if loss.misshapen or loss.relative > _MAX_PREPARATION_ERROR:
            raise Error(
                f"moving the model to opset {OPSET} changed its output {name!r} ({loss}); "
                f"export it at opset {OPSET} or later"
            )
