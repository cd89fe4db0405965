"""What quantising gained and lost."""

from dataclasses import dataclass

from onnc_wasm.tools.quantize.losses import Loss

_LAYERS_SHOWN = 5


@dataclass(frozen=True)
class Layer:
    name: str
    operator: str
    error: float | None  # Relative, when it alone is quantised. None if that was not measured.
    quantized: bool


@dataclass(frozen=True)
class Report:
    samples: int
    float_bytes: int
    quantized_bytes: int
    outputs: dict[str, Loss]
    layers: tuple[Layer, ...]  # Those that lose most come first.

    def __str__(self) -> str:
        quantized = [layer for layer in self.layers if layer.quantized]
        kept = [repr(layer.name) for layer in self.layers if not layer.quantized]
        ratio = self.quantized_bytes / self.float_bytes
        lines = [
            f"quantised {len(quantized)} of {len(self.layers)} layers on {self.samples} sample(s)",
            *([f"kept in float: {', '.join(kept)}"] if kept else []),
            f"size: {self.quantized_bytes:,} bytes, {ratio:.3f} of {self.float_bytes:,}",
            *(f"output {name!r}: {loss}" for name, loss in self.outputs.items()),
            "the layers that lose most, each by itself (--keep-float NAME, --keep-worst N):",
            *(
                f"{layer.error:8.2%}  {layer.operator} {layer.name!r}"
                for layer in quantized[:_LAYERS_SHOWN]
                if layer.error is not None
            ),
        ]
        return "\n".join(lines)
