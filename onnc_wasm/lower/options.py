"""What a user may choose about the lowering."""

from dataclasses import dataclass

LOOP_LIMIT = 1024


@dataclass(frozen=True)
class Options:
    optimize: bool = True
    winograd: bool = True
    loop_limit: int = LOOP_LIMIT  # The most turns of a loop that needs memory for each.
