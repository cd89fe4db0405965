"""What a user may choose about the lowering."""

from dataclasses import dataclass

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.limits import LOOP_LIMIT


@dataclass(frozen=True)
class Options:
    optimize: bool = True
    winograd: bool = True
    loop_limit: int = LOOP_LIMIT  # The most turns of a loop that needs memory for each.

    def __post_init__(self) -> None:
        if not isinstance(self.loop_limit, int) or not 0 < self.loop_limit < sizes.LARGEST:
            raise Error(f"the loop limit must be a positive 32-bit number, not {self.loop_limit!r}")
