"""Fetches the default detector, the ONNX model zoo's Tiny YOLO v2, once."""

import hashlib
import http.client
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from onnc_wasm.errors import Error
from onnc_wasm.support import cache
from onnc_wasm.support.atomic import write_file

_TIMEOUT_SECONDS = 30
_MAX_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class HubFile:
    repository: str
    revision: str
    name: str
    sha256: str

    @property
    def url(self) -> str:
        hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        return f"{hub.rstrip('/')}/{self.repository}/resolve/{self.revision}/{self.name}"


TINY_YOLO_V2 = HubFile(
    "onnxmodelzoo/tinyyolov2-8",
    "869707e16e57006f97d98af54cfdc8a1d388ae61",
    "tinyyolov2-8.onnx",
    "583fb7fdc948435ceac9fa82efc7708701efe8382a859a3dd46526b155f5f2ae",
)


def default_model() -> Path:
    """The cached file, downloaded first if it is absent or damaged."""
    file = TINY_YOLO_V2
    path = cache.folder() / "models" / file.name
    if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == file.sha256:
        return path
    remedy = f"Name a detector with --model, or save that file as {path}"
    try:
        content = _fetch(file)
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise Error(f"cannot download {file.url}: {cause}. {remedy}") from error
    if (digest := hashlib.sha256(content).hexdigest()) != file.sha256:
        raise Error(
            f"{file.url} gave {len(content):,} bytes whose SHA-256 is {digest}, "
            f"not {file.sha256}. {remedy}"
        )
    write_file(path, content)
    return path


def _fetch(file: HubFile) -> bytes:
    content = bytearray()
    with (
        urllib.request.urlopen(file.url, timeout=_TIMEOUT_SECONDS) as response,
        # disable=None shows the bar only on a terminal.
        tqdm(desc=file.name, total=response.length, unit="B", unit_scale=True, disable=None) as bar,
    ):
        while len(content) < _MAX_BYTES and (chunk := response.read(_CHUNK_BYTES)):
            content += chunk
            bar.update(len(chunk))
    return bytes(content)
