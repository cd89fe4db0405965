"""The targets that kernels are compiled for, and the modules that a wasm build holds.

A new instruction set is a row of TARGETS, and its operations in runtime_c/vector.h.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

CACHE_LINE = 64
_RELAXED = ("-mrelaxed-simd",)
_AVX512 = ("-mfma", *(f"-mavx512{name}" for name in ("f", "vl", "bw", "dq", "vnni")))
# These work with vectors wider than a panel of weights.
_WIDE_KERNELS = {f"float/{name}.c" for name in ("gemm", "attention", "elementary", "pool")}


@dataclass(frozen=True)
class Target:
    """What kernel selection knows of a machine. The C gets the same figures as `defines`."""

    vector_bits: int = 128
    registers: int = 14  # Of vectors: what engines on x86-64 have to give.
    fma: bool = False
    dot_product: bool = True  # Of pairs of int16, in one instruction.
    engine: Literal["any", "v8", "cranelift", "native"] = "any"
    features: tuple[str, ...] = ()  # The compiler's flags for the instruction set.
    # For the float kernels alone. Given relaxed SIMD, clang would also turn clamps into its minimum
    # and maximum, on whose results for NaN and -0 engines differ.
    fma_features: tuple[str, ...] = ()
    # Of registers that hold two vectors. See `for_file`.
    wide_bits: int | None = None
    panel_bits: int | None = None  # What the weights are packed for, if not `vector_bits`.
    suffix: str | None = None  # In the file's name, for one of the modules of a wasm build.

    @property
    def vector_bytes(self) -> int:
        """Also the columns in a panel of 8-bit weights."""
        return self.vector_bits // 8

    @property
    def lanes(self) -> int:
        """Of 32 bits. Also the columns in a panel of float weights."""
        return self.vector_bits // 32

    @property
    def panel_lanes(self) -> int:
        return (self.panel_bits or self.vector_bits) // 32

    @property
    def widened(self) -> "Target":
        bits = self.wide_bits or self.vector_bits
        return replace(self, vector_bits=bits, wide_bits=None, panel_bits=self.vector_bits)

    def for_file(self, kernel_file: str) -> "Target":
        return self.widened if kernel_file in _WIDE_KERNELS else self

    @property
    def gemm_tile(self) -> tuple[int, int]:
        """MR x NR sums, beside a row of B, a value of A and, without FMA, their product."""
        # Loads of 512 bits go one a cycle, so each value of A must meet more of them.
        vectors = 2 if (self.fma or self.registers < 12) and self.vector_bits < 512 else 3
        if self.fma and self.engine == "cranelift":  # It loads all the rows' values first.
            return (self.registers - vectors) // (vectors + 1), vectors * self.lanes
        spare = self.registers - vectors - 1 - (not self.fma)
        return min(spare // vectors, 8), vectors * self.lanes

    @property
    def int8_rows(self) -> int:
        """MR, for four vectors of sums in each row, beside four of B, one of A and a product.

        Taller tiles that spill ran no faster in V8, and slower in Cranelift.
        """
        return max((self.registers - 6) // 4, 1)

    @property
    def depthwise_tile(self) -> tuple[int, int]:
        """The pixels of a register tile, and the channels that go to scratch together."""
        return 4, 48  # Those are also whole register tiles of a product, on any target.

    @property
    def attention_block(self) -> tuple[int, int]:
        """The queries and keys of a block of scores."""
        return 12 * self.panel_lanes, 60

    @property
    def attention_few(self) -> tuple[int, int]:
        """The same where the queries are few: the most that count as such."""
        return 8, 256

    @property
    def panel_epilogue_bytes(self) -> int:
        """Room for an `onnc_panel_epilogue`. The C compiler checks that it is enough."""
        return 20 * self.vector_bytes + 64

    @property
    def products_per_cycle(self) -> float:
        """With two multiply-add units, as fitted to profiles."""
        return 1.875 * self.lanes

    @property
    def defines(self) -> dict[str, int]:
        # Cranelift needs three instructions to load a float into all lanes, so there the rows of
        # a tile are splatted once, ahead of all the panels that they meet.
        splats_a = self.engine == "cranelift"
        values = {
            "VECTOR_BYTES": self.vector_bytes,
            "PANEL_LANES": self.panel_lanes,
            "CACHE_LINE": CACHE_LINE,
            "FMA": self.fma,
            "DOT_PRODUCT": self.dot_product,
            "GEMM_MR": self.gemm_tile[0],
            "GEMM_NR": self.gemm_tile[1],
            "GEMM_SPLATS_A": splats_a,
            # Cranelift moves fused sums from register to register, and at four terms spills some.
            "GEMM_UNROLL": 3 if splats_a and self.fma else 4,
            # It decides the rounding, which without FMA must be the same in every engine.
            "GEMM_KC": 512 if self.fma and not splats_a else 256,
            "GEMM_BLOCK_FLOATS": 1 << 16 if splats_a else 1 << 15,
            "INT8_MR": self.int8_rows,
            "DEPTHWISE_PIXELS": self.depthwise_tile[0],
            "DEPTHWISE_CHANNELS": self.depthwise_tile[1],
            "ATTENTION_QUERIES": self.attention_block[0],
            "ATTENTION_KEYS": self.attention_block[1],
            "ATTENTION_FEW_ROWS": self.attention_few[0],
            "ATTENTION_FEW_KEYS": self.attention_few[1],
            "PANEL_EPILOGUE_BYTES": self.panel_epilogue_bytes,
        }
        return {f"ONNC_{name}": int(value) for name, value in values.items()}

    @property
    def flags(self) -> tuple[str, ...]:
        return (*self.features, *(f"-D{name}={value}" for name, value in self.defines.items()))

    def file_name(self, name: str, *, threads: bool = False) -> str:
        return f"{name}{'.threads' if threads else ''}{self.suffix}.wasm"


TARGETS = {
    # An engine validates the whole module, and Node 20 and Safari reject relaxed SIMD.
    "simd": Target(suffix=""),
    "relaxed": Target(fma=True, engine="v8", fma_features=_RELAXED, suffix=".relaxed"),
    "cranelift": Target(fma=True, engine="cranelift", fma_features=_RELAXED, suffix=".cranelift"),
    "wasi": Target(engine="cranelift"),
    # It must read the weights of avx2, and so has its vectors.
    "avx512": Target(256, 32, fma=True, engine="native", features=_AVX512, wide_bits=512),
    "avx2": Target(256, 16, fma=True, engine="native", features=("-mavx2", "-mfma")),
    # So must this, and each of its vectors is a pair of registers.
    "sse2": Target(256, 8, engine="native"),
    "neon": Target(128, 32, fma=True, engine="native"),
    "native": Target(engine="native"),  # Any other processor, in portable C.
}
VARIANTS = {name: target for name, target in TARGETS.items() if target.suffix is not None}

# What each host looks for, best first.
FOR_WASMTIME = ("cranelift", "simd", "relaxed")
FOR_JAVASCRIPT = ("relaxed", "simd")  # In V8. The loader asks each engine: see load.mjs.


def in_common(targets: Collection[Target]) -> Target:
    """What kernel selection sees of modules that share one plan and one weight file."""
    (shared,) = {Target(each.vector_bits, each.registers, dot_product=False) for each in targets}
    return replace(shared, dot_product=all(each.dot_product for each in targets))


WASM = in_common(VARIANTS.values())
