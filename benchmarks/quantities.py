"""The numbers that reports show, each read or derived from one case's figures."""

import math
from dataclasses import dataclass

from benchmarks.results import Figures

_BYTES = {" KB": 1e3, " MB": 1e6}


@dataclass(frozen=True)
class Quantity:
    """A figure, or the ratio of two."""

    key: str
    over: str | None = None
    unit: str = ""

    def of(self, figures: Figures) -> float | None:
        if self.key not in figures:
            return None
        if self.over is None:
            return figures[self.key] / _BYTES.get(self.unit, 1)
        return figures[self.key] / figures[self.over] if figures.get(self.over) else None

    def show(self, value: float) -> str:
        """Three significant digits, never with an exponent."""
        decimals = max(0, 2 - math.floor(math.log10(value))) if value else 0
        return f"{value:.{decimals}f}{self.unit}"


def speed_up(contender: str, peer: str = "peer") -> Quantity:
    return Quantity(f"ms.{peer}", f"ms.{contender}", "x")


NATIVE_SPEED = speed_up("library", "native")
START_SHARE = Quantity("start.node", "start.peer")
MEMORY_SHARE = Quantity("resident.node", "resident.peer")
ARENA_SHARE = Quantity("arena.size", "arena.live")
ARENA_OVER_TWIN = Quantity("arena.size", "arena.twin")
WEIGHT_SHARE = Quantity("size.weight", "size.onnx")
WASM_SIZE = Quantity("size.wasm", unit=" KB")
COMPILE_TIME = Quantity("compile.seconds", unit=" s")
TIME_GROWTH = Quantity("seconds.large", "seconds.small", "x")
MEMORY_GROWTH = Quantity("resident.large", "resident.small", "x")
