"""What a user may choose about the lowering."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    optimize: bool = True
    winograd: bool = True
