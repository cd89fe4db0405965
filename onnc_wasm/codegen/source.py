"""What code generation hands to the targets."""

from dataclasses import dataclass

from onnc_wasm.artifact.manifest import Manifest


@dataclass(frozen=True)
class Source:
    """One model as C, the same for every target and variant."""

    manifest: Manifest
    code: str  # Defines `onnc_the_model`: see runtime_c/model.h.
    runtime_files: tuple[str, ...]  # The kernels that it calls, relative to runtime_c/.
    needs_libm: bool
    weights: bytes  # The whole .weight file.
    # What `code` takes for its own from ONNC_MEMORY_ADDRESS on, where a target defines that.
    memory_bytes: int = 0
    scratch_bytes: int = 0  # And this much more for each thread.
    reproducible: bool = False  # Every variant must give the same bits.
