"""The .weight file: a header that ties it to one build, then the bytes that the kernels read."""

import io
import struct
from collections.abc import Iterable
from dataclasses import replace

from onnc_wasm.artifact.abi import MESSAGES, Status
from onnc_wasm.artifact.manifest import Manifest
from onnc_wasm.errors import Error
from onnc_wasm.support import chunks

VERSION = 1
MAGIC = b"ONNCWGT\0"
HEADER_BYTES = 64
MAX_PARTS = 1000

# Magic, format version, the whole file's size, the payload's checksum and its SHA-256.
_HEADER = struct.Struct("<8sQQQ32s")
_LANES = 16
_BLOCK_BYTES = 4 * _LANES
_BLOCKS_IN_CACHE = 4096
_FOLD = 0x9E3779B97F4A7C15


def seal(parts: Iterable[bytes | memoryview]) -> list[memoryview]:
    """The whole file in chunks, for a payload of `parts` that are each padded to 64 bytes."""
    payload = []
    for part in (memoryview(each) for each in parts):
        whole = len(part) - len(part) % _BLOCK_BYTES
        payload.append(part[:whole])
        if whole < len(part):
            payload.append(memoryview(bytes(part[whole:]).ljust(_BLOCK_BYTES, b"\0")))
    size = HEADER_BYTES + chunks.length(payload)
    header = _HEADER.pack(MAGIC, VERSION, size, _checksum(payload), chunks.sha256(payload))
    return [memoryview(header), *payload]


def digest(file: chunks.Content) -> str:
    """The SHA-256 that the header states, in hexadecimal."""
    return bytes(_HEADER.unpack_from(chunks.chunks(file)[0])[-1]).hex()


def in_parts(manifest: Manifest, size: int | None) -> Manifest:
    """The manifest of a build whose weight files have at most `size` bytes."""
    if size is None or manifest.weight_bytes <= size:
        return manifest
    if manifest.weight_bytes > size * MAX_PARTS or size < HEADER_BYTES:
        least = max(-(-manifest.weight_bytes // MAX_PARTS), HEADER_BYTES)
        raise Error(f"a part size of {size} bytes is too small: these weights need {least} or more")
    return replace(manifest, part_bytes=size)


def names(manifest: Manifest) -> list[str]:
    """NAME.weight, and then any further parts: NAME.weight.1 and so on."""
    count = len(range(0, manifest.weight_bytes, manifest.part_bytes or manifest.weight_bytes))
    return [f"{manifest.name}.weight{f'.{i}' if i else ''}" for i in range(count)]


def split(file: chunks.Content, manifest: Manifest) -> dict[str, chunks.Content]:
    """Each part by its name."""
    parts = chunks.split(file, manifest.part_bytes) if manifest.part_bytes else [file]
    return dict(zip(names(manifest), parts, strict=True))


def read_into(room: memoryview, file: io.BufferedIOBase, origin: str, part: slice) -> None:
    """Fills a part of a model's room for weights. The model itself then checks their content."""
    count, size = file.readinto(room[part]), len(room[part])
    if not part.start and room[: min(count, len(MAGIC))] != MAGIC:
        raise Error(f"{origin}: not a weight file")
    if not part.start and count >= HEADER_BYTES and _HEADER.unpack_from(room)[2] != len(room):
        raise Error(f"{origin}: {MESSAGES[Status.WRONG_WEIGHTS]}")
    if count < size:
        raise Error(f"{origin}: cut short, at {count} of {size} bytes")
    if file.read(1):
        raise Error(f"{origin}: longer than its {size} bytes")


def _checksum(payload: list[memoryview]) -> int:
    """Fletcher's two sums in 16 lanes of 32 bits, which a module checks as fast as it can read.

    The lanes are folded with an odd multiplier, so damage within one word never goes unseen.
    """
    import numpy as np  # A build from the cache needs none.

    sums = np.zeros(_LANES, np.uint32)
    sums_of_sums = np.zeros(_LANES, np.uint32)
    for chunk in payload:
        blocks = np.frombuffer(chunk, "<u4").reshape(-1, _LANES)
        for start in range(0, len(blocks), _BLOCKS_IN_CACHE):
            running = blocks[start : start + _BLOCKS_IN_CACHE].cumsum(0, np.uint32) + sums
            sums = running[-1]
            sums_of_sums += running.sum(axis=0, dtype=np.uint32)
    folded = 0
    for low, high in zip(sums.tolist(), sums_of_sums.tolist(), strict=True):
        folded = (folded * _FOLD + (high << 32 | low)) % 2**64
    return folded
