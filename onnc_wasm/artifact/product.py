"""What compiling a model gives, before it is put in a folder."""

from dataclasses import dataclass

from onnc_wasm.artifact.manifest import Manifest


@dataclass(frozen=True)
class Product:
    files: dict[str, bytes]  # By their names in the folder.
    manifest: Manifest
    memory_bytes: int  # Weights as loaded, the arena and one thread's scratch.
    notes: tuple[str, ...]
    data_files: tuple[str, ...]  # The model's external data, relative to its folder.
