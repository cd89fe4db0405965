"""The modules of one build: the same C, with the inner loops that suit each engine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variant:
    suffix: str
    flags: tuple[str, ...]

    def file_name(self, name: str, *, threads: bool = False) -> str:
        return f"{name}{'.threads' if threads else ''}{self.suffix}.wasm"


VARIANTS = {
    # An engine validates the whole module, and Node 20 and Safari reject relaxed SIMD.
    "simd": Variant("", ()),
    "relaxed": Variant(".relaxed", ("-mrelaxed-simd",)),
    "cranelift": Variant(".cranelift", ("-mrelaxed-simd", "-DONNC_CRANELIFT")),
}
COMMAND_FLAGS = ("-DONNC_CRANELIFT",)

# What each host looks for, best first.
FOR_WASMTIME = ("cranelift", "simd", "relaxed")
FOR_JAVASCRIPT = ("relaxed", "simd")
