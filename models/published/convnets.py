"""Convolutional networks as PyTorch modules, after their papers' tables."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn


def layer(
    inputs: int, outputs: int, kernel: int, stride: int, activation: Any, groups: int = 1
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=1), activation())


def calibrated(network: nn.Module) -> nn.Module:
    """One pass in training mode sets the statistics, so that seeded values do not fade."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        network.train()(torch.randn(4, 3, 128, 128))
    return network


class _InvertedResidual(nn.Module):
    def __init__(
        self,
        channels: tuple[int, int, int],
        kernel: int,
        stride: int,
        activation: Any,
        gate: nn.Module | None = None,
    ) -> None:
        super().__init__()
        inputs, wide, outputs = channels
        self.expand = nn.Sequential(
            *([layer(inputs, wide, 1, 1, activation)] if wide != inputs else []),
            layer(wide, wide, kernel, stride, activation, wide),
        )
        self.gate, self.project = gate, layer(wide, outputs, 1, 1, nn.Identity)
        self.adds = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.expand(x)
        y = self.project(y if self.gate is None else y * self.gate(y))
        return x + y if self.adds else y


def _gate(wide: int, narrow: int, activation: Any, squash: Any) -> nn.Module:
    """Squeeze and excitation."""
    squeeze = nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, narrow, 1), activation()
    return nn.Sequential(*squeeze, nn.Conv2d(narrow, wide, 1), squash())


def mobilenet_v3_block(
    inputs: int, kernel: int, wide: int, outputs: int, gated: int, hard: int, stride: int
) -> nn.Module:
    gate = _gate(wide, wide // 4, nn.ReLU, nn.Hardsigmoid) if gated else None
    activation = nn.Hardswish if hard else nn.ReLU
    return _InvertedResidual((inputs, wide, outputs), kernel, stride, activation, gate)


def _mobilenet_v3_large() -> nn.Module:
    blocks = [
        (3, 16, 16, 0, 0, 1),
        (3, 64, 24, 0, 0, 2),
        (3, 72, 24, 0, 0, 1),
        (5, 72, 40, 1, 0, 2),
    ]
    blocks += [*[(5, 120, 40, 1, 0, 1)] * 2, (3, 240, 80, 0, 1, 2), (3, 200, 80, 0, 1, 1)]
    blocks += [*[(3, 184, 80, 0, 1, 1)] * 2, (3, 480, 112, 1, 1, 1), (3, 672, 112, 1, 1, 1)]
    blocks += [(5, 672, 160, 1, 1, 2), *[(5, 960, 160, 1, 1, 1)] * 2]
    inputs = [16, *(block[2] for block in blocks)]
    return nn.Sequential(
        layer(3, 16, 3, 2, nn.Hardswish),
        *(mobilenet_v3_block(each, *block) for each, block in zip(inputs, blocks, strict=False)),
        layer(160, 960, 1, 1, nn.Hardswish),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        *(nn.Linear(960, 1280), nn.Hardswish(), nn.Linear(1280, 1000)),
    )


def _in_stages(stages: list[tuple[int, ...]], activation: Any, *, gated: bool) -> nn.Module:
    """A stage has its expansion, outputs, blocks, stride and kernel."""
    layers, inputs = [layer(3, 32, 3, 2, activation)], 32
    for expansion, outputs, blocks, stride, kernel in stages:
        for step in [stride] + [1] * (blocks - 1):
            wide = expansion * inputs
            gate = _gate(wide, inputs // 4, activation, nn.Sigmoid) if gated else None
            layers.append(
                _InvertedResidual((inputs, wide, outputs), kernel, step, activation, gate)
            )
            inputs = outputs
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)
    return nn.Sequential(*layers, layer(inputs, 1280, 1, 1, activation), *head)


def _mobilenet_v2() -> nn.Module:
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
    stages += [(6, 160, 3, 2), (6, 320, 1, 1)]
    return _in_stages([(*stage, 3) for stage in stages], nn.ReLU6, gated=False)


def _efficientnet_b0() -> nn.Module:
    stages: list[tuple[int, ...]] = [
        (1, 16, 1, 1, 3),
        (6, 24, 2, 2, 3),
        (6, 40, 2, 2, 5),
        (6, 80, 3, 2, 3),
    ]
    stages += [(6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)]
    return _in_stages(stages, nn.SiLU, gated=True)


def _silu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return layer(inputs, outputs, kernel, stride, nn.SiLU)


class _CrossStage(nn.Module):
    """Half the channels pass through some bottlenecks, and every stop on the way is joined."""

    def __init__(self, inputs: int, outputs: int, count: int = 1, *, adds: bool = False) -> None:
        super().__init__()
        half = self.half_width = outputs // 2
        self.adds = adds
        self.first, self.last = _silu(inputs, outputs, 1), _silu((2 + count) * half, outputs, 1)
        self.necks = nn.ModuleList(
            nn.Sequential(_silu(half, half), _silu(half, half)) for _ in range(count)
        )

    def forward(self, x: torch.Tensor) -> Any:
        parts = list(self.first(x).split(self.half_width, 1))
        for neck in self.necks:
            parts.append(parts[-1] + neck(parts[-1]) if self.adds else neck(parts[-1]))
        return self.last(torch.cat(parts, 1))


class _Yolo(nn.Module):
    """With the sizes of YOLOv8n. It gives a box's four distances and 80 scores at each place."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _silu(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_silu(n // 2, n, 3, 2), _CrossStage(n, n, count, adds=True))
            for n, count in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.before_pools, self.after_pools = _silu(256, 128, 1), _silu(512, 256, 1)
        self.ups = nn.ModuleList(_CrossStage(3 * n, n) for n in (128, 64))
        self.strided = nn.ModuleList(_silu(n, n, 3, 2) for n in (64, 128))
        self.downs = nn.ModuleList(_CrossStage(3 * n, 2 * n) for n in (64, 128))
        self.boxes, self.scores = (
            nn.ModuleList(
                nn.Sequential(_silu(n, width), _silu(width, width), nn.Conv2d(width, width, 1))
                for n in (64, 128, 256)
            )
            for width in (64, 80)
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        *_, fine, middle, coarse = itertools.accumulate(
            self.stages, _apply, initial=self.stem(image)
        )
        pools = [nn.MaxPool2d(5, 1, 2)] * 3
        pooled = itertools.accumulate(pools, _apply, initial=self.before_pools(coarse))
        coarse = self.after_pools(torch.cat(list(pooled), 1))
        middle = self.ups[0](torch.cat([_doubled(coarse), middle], 1))
        fine = self.ups[1](torch.cat([_doubled(middle), fine], 1))
        middle = self.downs[0](torch.cat([self.strided[0](fine), middle], 1))
        coarse = self.downs[1](torch.cat([self.strided[1](middle), coarse], 1))
        heads = zip(self.boxes, self.scores, (fine, middle, coarse), strict=True)
        found = torch.cat(
            [torch.cat([box(x), score(x)], 1).flatten(2) for box, score, x in heads], 2
        )
        bins, scores = found.split([64, 80], 1)
        weights = bins.reshape(len(found), 4, 16, -1).transpose(1, 2).softmax(1)
        distances = nn.functional.conv2d(weights, torch.arange(16.0).reshape(1, 16, 1, 1))
        return torch.cat([distances[:, 0], scores.sigmoid()], 1)


def _apply(x: torch.Tensor, module: nn.Module) -> Any:
    return module(x)


def _doubled(x: torch.Tensor) -> Any:
    return nn.functional.interpolate(x, scale_factor=2)


class _UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            convs = (nn.Conv2d(each, outputs, 3, padding=1) for each in (inputs, outputs))
            return nn.Sequential(
                *(part for conv in convs for part in (conv, nn.GroupNorm(8, outputs), nn.SiLU()))
            )

        self.downs = nn.ModuleList(itertools.starmap(block, itertools.pairwise((3, *widths))))
        self.ups = nn.ModuleList(block(a + b, b) for a, b in itertools.pairwise(widths[::-1]))
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> Any:
        skips: list[torch.Tensor] = []
        for down in self.downs:
            skips.append(x := down(nn.functional.max_pool2d(x, 2) if skips else x))
        for up, skip in zip(self.ups, skips[-2::-1], strict=True):
            x = up(torch.cat([_doubled(x), skip], 1))
        return self.head(x)


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "mobilenetv2": _mobilenet_v2,
    "mobilenetv3-large": _mobilenet_v3_large,
    "efficientnet-b0": _efficientnet_b0,
    "yolov8n": _Yolo,
    "unet": _UNet,
}
