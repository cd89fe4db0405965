"""What a user may ask of any target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    threads: bool = False
    embed: bool = False
    keep_c: bool = False
    variants: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()

    @property
    def define_flags(self) -> tuple[str, ...]:
        return tuple(f"-D{define}" for define in self.defines)
