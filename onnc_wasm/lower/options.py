"""What a user may choose about the lowering."""

from dataclasses import dataclass

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.limits import LOOP_LIMIT

WEIGHT_TYPES = ("fp16", "int8")


@dataclass(frozen=True)
class Options:
    optimize: bool = True
    winograd: bool = True
    loop_limit: int = LOOP_LIMIT  # The most iterations of a loop that needs memory for each.
    weights: str | None = None  # The type to which float32 weights are rounded for the download.
    products: str | None = None  # The type in which large float32 products are computed.

    def __post_init__(self) -> None:
        if self.weights is not None and self.weights not in WEIGHT_TYPES:
            raise Error(f"weights can be stored as fp16 or int8, not as {self.weights!r}")
        if self.products not in (None, "int16"):
            raise Error(f"products can be computed in int16, not in {self.products!r}")
        if not isinstance(self.loop_limit, int) or not 0 < self.loop_limit < sizes.LARGEST:
            raise Error(f"the loop limit must be a positive 32-bit number, not {self.loop_limit!r}")
