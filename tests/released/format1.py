"""A user's host, written from docs/abi.md as it was released. It imports nothing of ours.

Never edit this to make a test pass: users cannot edit theirs.
"""

import json
import math
import struct
from pathlib import Path

import numpy as np
import wasmtime

MANIFEST_KEYS = {
    *("format", "name", "inputs", "outputs", "dimensions"),
    *("weight_bytes", "arena_bytes", "embedded", "shared_pages"),
}


class Host:
    def __init__(self, module: Path) -> None:
        binary = module.read_bytes()
        size = sum((byte & 127) << 7 * place for place, byte in enumerate(binary[9:14]))
        self.manifest = json.loads(binary[19 : 19 + size - 5].decode("ascii"))
        assert self.manifest.keys() == MANIFEST_KEYS and self.manifest["format"] == 1
        for port in self.manifest["inputs"] + self.manifest["outputs"]:
            assert port.keys() == {"name", "dtype", "shape", "labels"}
        assert all(size.keys() == {"name", "low", "high"} for size in self.manifest["dimensions"])
        self.store = wasmtime.Store()
        compiled = wasmtime.Module(self.store.engine, binary)
        self.exports = wasmtime.Instance(self.store, compiled, []).exports(self.store)
        self.memory = self.exports["memory"]
        limits = self.memory.type(self.store).limits
        assert limits.min == limits.max

    def call(self, name: str, *arguments: int) -> int:
        return self.exports[f"onnc_{name}"](self.store, *arguments) & 0xFFFFFFFF

    def init(self, weights: bytes) -> int:
        assert len(weights) == self.manifest["weight_bytes"]
        assert weights[:24] == b"ONNCWGT\0" + struct.pack("<2Q", 1, len(weights))
        self.memory.write(self.store, weights, self.call("weights"))
        return self.call("init")

    def write(self, inputs: dict[str, np.ndarray]) -> None:
        for index, port in enumerate(self.manifest["inputs"]):
            array = inputs[port["name"]]
            assert array.dtype == port["dtype"]
            for axis, size in zip(port["shape"], array.shape, strict=True):
                if isinstance(axis, str):
                    self.set_size(axis, size)
            self.memory.write(self.store, array.tobytes(), self.call("input", index))

    def set_size(self, name: str, size: int) -> None:
        self.memory.write(self.store, struct.pack("<i", size), self._slot(name))

    def outputs(self) -> dict[str, np.ndarray]:
        return {
            port["name"]: self._read(
                self.call("output", index), port["dtype"], list(map(self._size, port["shape"]))
            )
            for index, port in enumerate(self.manifest["outputs"])
        }

    def _slot(self, name: str) -> int:
        names = [size["name"] for size in self.manifest["dimensions"]]
        return self.call("sizes") + 4 * names.index(name)

    def _size(self, axis: int | str) -> int:
        return int(self._read(self._slot(axis), "<i4", [])) if isinstance(axis, str) else axis

    def _read(self, address: int, dtype: str, shape: list[int]) -> np.ndarray:
        end = address + math.prod(shape) * np.dtype(dtype).itemsize
        return np.frombuffer(self.memory.read(self.store, address, end), dtype).reshape(shape)
