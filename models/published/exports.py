"""Exports from PyTorch. A `tiny` one has the same architecture, narrow and with seeded weights.

`python -m models.published.exports tests/models/exported` writes those that the tests use.
"""

import io
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from models.published import convnets
from models.published.convnets import calibrated, layer
from onnc_wasm.support.atomic import write_file

_IMAGE = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}


class _Call(nn.Module):
    def __init__(self, network: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(*inputs)


def _export(
    network: nn.Module,
    examples: tuple[torch.Tensor, ...],
    inputs: Mapping[str, Mapping[int, str]],
    outputs: list[str],
) -> bytes:
    def call(*values: torch.Tensor) -> Any:
        results = network(*values)
        return [results[name] for name in outputs] if isinstance(results, Mapping) else results

    file, rows = io.BytesIO(), {name: {0: f"{name}_rows"} for name in outputs}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Call(network, call).eval(),
            examples,
            file,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={**inputs, **rows} if any(inputs.values()) else None,
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()


def _network(kind: Any, repository: str, revision: str, tiny: dict[str, Any] | None) -> Any:
    torch.manual_seed(0)
    if tiny:
        return kind(kind.config_class(initializer_range=0.3, **tiny))
    return kind.from_pretrained(repository, revision=revision)


def dinov2(tiny: bool = False) -> bytes:
    narrow = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 56}
    source = "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    network = _network(transformers.Dinov2Model, *source, narrow if tiny else None)
    return _export(network, (torch.randn(2, 3, 70, 98),), _IMAGE, ["last_hidden_state"])


def swin(tiny: bool = False) -> bytes:
    narrow = {"embed_dim": 4, "depths": [2, 1], "num_heads": [1, 2], "window_size": 3}
    source = "microsoft/swin-tiny-patch4-window7-224", "d00d478bfaf1f417d34a1186673ad4b4be264c51"
    network = _network(transformers.SwinForImageClassification, *source, narrow if tiny else None)
    # A trace keeps only the padding that its example needs, and this one needs all.
    return _export(network, (torch.randn(2, 3, 257, 289),), _IMAGE, ["logits"])


def wav2vec2(tiny: bool = False) -> bytes:
    narrow = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    narrow |= {"intermediate_size": 16, "num_conv_pos_embedding_groups": 4}
    source = "facebook/wav2vec2-base-960h", "22aad52d435eb6dbaf354bdad9b0da84ce7d6156"
    config = {**narrow, "conv_dim": [4] * 7} if tiny else None
    network = _network(transformers.Wav2Vec2ForCTC, *source, config)
    axes = {"input_values": {0: "batch", 1: "samples"}}
    return _export(network, (torch.randn(2, 4000),), axes, ["logits"])


def detr(tiny: bool = False) -> bytes:
    """With the ResNet of transformers for timm's, which would need torchvision."""
    torch.manual_seed(0)
    if tiny:
        backbone = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1])
        narrow = {"d_model": 8, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "num_queries": 5}
        narrow |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
        config = {**narrow, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.3}
    else:
        backbone, config = transformers.ResNetConfig(), {"num_labels": 91}
    kind = transformers.DetrForObjectDetection
    configuration = transformers.DetrConfig(backbone_config=backbone, **config)
    if tiny:
        network = kind(configuration)
    else:
        source = {"filename": "model.safetensors", "repo_id": "facebook/detr-resnet-50"}
        file = hf_hub_download(**source, revision="1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b")
        state = {_renamed(name): value for name, value in load_file(file).items()}
        network, report = kind.from_pretrained(
            None, config=configuration, state_dict=state, output_loading_info=True
        )
        assert not report["missing_keys"], report
    examples = torch.randn(2, 3, 96, 128), torch.ones(2, 96, 128, dtype=torch.int64)
    axes = _IMAGE | {"pixel_mask": {0: "batch", 1: "height", 2: "width"}}
    return _export(network, examples, axes, ["logits", "pred_boxes"])


def _renamed(name: str) -> str:
    """From a name in timm's ResNet."""
    parts = "convolution", "normalization"
    name = name.replace("model.conv1.", f"model.embedder.embedder.{parts[0]}.")
    name = name.replace("model.bn1.", f"model.embedder.embedder.{parts[1]}.")
    name = re.sub(r"\.layer(\d)\.", lambda m: f".encoder.stages.{int(m[1]) - 1}.layers.", name)
    name = re.sub(r"downsample\.(\d)", lambda m: f"shortcut.{parts[int(m[1])]}", name)
    return re.sub(r"(conv|bn)(\d)", lambda m: f"layer.{int(m[2]) - 1}.{parts[m[1] == 'bn']}", name)


def mobilenet_v3(tiny: bool = False) -> bytes:
    """MobileNetV3-Small, with seeded weights."""
    torch.manual_seed(0)
    blocks = [(3, 16, 16, 1, 0, 2), (3, 72, 24, 0, 0, 2), (3, 88, 24, 0, 0, 1)]
    blocks += [(5, 96, 40, 1, 1, 2), *[(5, 240, 40, 1, 1, 1)] * 2, (5, 120, 48, 1, 1, 1)]
    blocks += [(5, 144, 48, 1, 1, 1), (5, 288, 96, 1, 1, 2), *[(5, 576, 96, 1, 1, 1)] * 2]
    wide, hidden, classes = (32, 16, 10) if tiny else (576, 1024, 1000)
    layers, channels = [layer(3, 16, 3, 2, nn.Hardswish)], 16
    for block in [blocks[0], (3, 24, 16, 0, 0, 1), (5, 32, 16, 1, 1, 1)] if tiny else blocks:
        layers.append(convnets.mobilenet_v3_block(channels, *block))
        channels = block[2]
    layers += [layer(channels, wide, 1, 1, nn.Hardswish), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    layers += [nn.Linear(wide, hidden), nn.Hardswish(), nn.Linear(hidden, classes)]
    network = calibrated(nn.Sequential(*layers))
    return _export(network, (torch.randn(2, 3, 96, 128),), _IMAGE, ["logits"])


class _Suppress(torch.autograd.Function):
    """Stands for ONNX's operator in a trace, which looks only at the result's type."""

    @staticmethod
    def forward(_: Any, *__: torch.Tensor) -> torch.Tensor:
        return torch.zeros(2, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("NonMaxSuppression", *inputs)


class _Detector(nn.Module):
    """As YOLO's end-to-end exports: two joined scales, a grid made from the sizes, and NMS."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        stem = (layer(inputs, width, 3, 2, nn.SiLU) for inputs in (3, width, width))
        self.stem, self.down = nn.Sequential(*stem), layer(width, width, 3, 2, nn.SiLU)
        self.heads = nn.ModuleList(
            layer(inputs, 4 + classes, 3, 1, nn.Identity) for inputs in (2 * width, width)
        )

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        fine = self.stem(image)
        coarse = self.down(fine)
        fine = torch.cat([fine, nn.functional.interpolate(coarse, fine.shape[2:])], 1)
        found = []
        for head, features, stride in zip(self.heads, (fine, coarse), (8, 16), strict=True):
            rows, columns = map(torch.arange, features.shape[2:])
            grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy")).flatten(1) + 0.5
            raw = head(features).flatten(2)
            corners = grid - raw[:, :2].sigmoid() * 6, grid + raw[:, 2:4].sigmoid() * 6
            found.append(torch.cat([torch.cat(corners, 1) * stride, raw[:, 4:].sigmoid()], 1))
        joined = torch.cat(found, 2)
        boxes, scores = joined[:, :4].transpose(1, 2), joined[:, 4:]
        limits = torch.tensor([100]), torch.tensor([0.45]), torch.tensor([0.85])
        images, labels, places = _Suppress.apply(boxes, scores, *limits).unbind(1)
        return images, labels, boxes[images, places], scores[images, labels, places]


def detector(tiny: bool = False) -> bytes:
    torch.manual_seed(0)
    network = calibrated(_Detector(8, 3) if tiny else _Detector(64, 20))
    outputs = ["images", "labels", "boxes", "scores"]
    return _export(network, (torch.randn(2, 3, 96, 128),), _IMAGE, outputs)


def vits(tiny: bool = True) -> bytes:
    """Piper's architecture, without noise. Only a tiny one is needed."""
    torch.manual_seed(0)
    narrow: dict[str, Any] = {
        "hidden_size": 8,
        "ffn_dim": 8,
        "flow_size": 8,
        "num_hidden_layers": 1,
    }
    narrow |= {"upsample_initial_channel": 64, "upsample_rates": [4, 4], "spectrogram_bins": 4}
    narrow |= {"upsample_kernel_sizes": [8, 8], "resblock_kernel_sizes": [7]}
    narrow |= {"resblock_dilation_sizes": [[3]], "use_stochastic_duration_prediction": False}
    narrow |= {"duration_predictor_filter_channels": 8, "prior_encoder_num_flows": 1}
    network = transformers.VitsModel(transformers.VitsConfig(noise_scale=0.0, **narrow))
    ids = torch.randint(38, (1, 12))
    return _export(network, (ids,), {"input_ids": {1: "phonemes"}}, ["waveform"])


def deployed(name: str, shape: tuple[int, ...]) -> bytes:
    """A network of the benchmark, at a fixed size and with seeded weights."""
    torch.manual_seed(0)
    if name in convnets.NETWORKS:
        network, output = calibrated(convnets.NETWORKS[name]()), "output"
    else:
        kind, config, output = _TRANSFORMERS[name]
        network = kind(kind.config_class(**config))
        if name == "mobilevit-xs":
            calibrated(network)
    return _export(network, (torch.randn(shape),), {"input": {}}, [output])


_CLASSES = {"num_labels": 1000}
_MOBILEVIT_XS = {"hidden_sizes": [96, 120, 144], "neck_hidden_sizes": [16, 32, 48, 64, 80, 96, 384]}
_DINOV2_S = {"hidden_size": 384, "num_attention_heads": 6, "patch_size": 14}
_TRANSFORMERS: dict[str, tuple[Any, dict[str, Any], str]] = {
    "mobilevit-xs": (
        transformers.MobileViTForImageClassification,
        _MOBILEVIT_XS | _CLASSES,
        "logits",
    ),
    "convnext-t": (
        transformers.ConvNextForImageClassification,
        {"layer_scale_init_value": 0.5} | _CLASSES,
        "logits",
    ),
    "swin-t": (transformers.SwinForImageClassification, _CLASSES, "logits"),
    "segformer-b0": (transformers.SegformerForSemanticSegmentation, {"num_labels": 150}, "logits"),
    "dinov2-s": (transformers.Dinov2Model, _DINOV2_S, "last_hidden_state"),
    "wav2vec2-base": (transformers.Wav2Vec2ForCTC, {}, "logits"),
}


def _with_short_names(content: bytes) -> bytes:
    """The names of nodes and inner values are most of a tiny file."""
    model = onnx_ir.from_proto(onnx.load_from_string(content))
    for number, node in enumerate(model.graph.all_nodes()):
        node.name = None
        for index, value in enumerate(node.outputs):
            if not value.is_graph_output():
                value.name = f"{number}.{index}"
    return onnx_ir.to_proto(model).SerializeToString()


if __name__ == "__main__":
    for make in (detector, detr, dinov2, mobilenet_v3, swin, vits, wav2vec2):
        write_file(Path(sys.argv[1], f"{make.__name__}.onnx"), _with_short_names(make(tiny=True)))
