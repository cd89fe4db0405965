"""Downloads files from Hugging Face, each pinned by revision and content."""

import hashlib
import http.client
import os
import urllib.request
from dataclasses import dataclass

from tqdm import tqdm

from onnc_wasm.errors import Error

_TIMEOUT_SECONDS = 30
_MAX_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class HubFile:
    repository: str
    revision: str
    name: str
    sha256: str

    def matches(self, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256

    def read(self) -> bytes:
        hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        url = f"{hub.rstrip('/')}/{self.repository}/resolve/{self.revision}/{self.name}"
        try:
            content = _fetch(url, self.name)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Error(f"cannot download {url}: {getattr(error, 'reason', error)}") from error
        if not self.matches(content):
            raise Error(f"{url} gave {len(content):,} bytes with the wrong SHA-256")
        return content


def _fetch(url: str, title: str) -> bytes:
    timeout = float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") or _TIMEOUT_SECONDS)
    content = bytearray()
    with (
        urllib.request.urlopen(url, timeout=timeout) as response,
        # disable=None shows the bar only on a terminal.
        tqdm(desc=title, total=response.length, unit="B", unit_scale=True, disable=None) as bar,
    ):
        while len(content) < _MAX_BYTES and (chunk := response.read(_CHUNK_BYTES)):
            content += chunk
            bar.update(len(chunk))
    return bytes(content)
