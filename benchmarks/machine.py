"""The machine that the benchmark runs on: its Node, the peer's package and its memory counters."""

import functools
import importlib.metadata
import itertools
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from onnc_wasm.errors import Error

FOLDER = Path(__file__).parent
CHECKOUT = FOLDER.resolve().parent
PEER = "onnxruntime-web"
_OLDEST_NODE = 24


@functools.cache
def node() -> str:
    """Node's own executable. The `node` that pip installs is a Python script in front of it."""
    major, executable = _output(
        _program("node"), "-p", "`${parseInt(process.versions.node)} ${process.execPath}`"
    ).split(" ", 1)
    if int(major) < _OLDEST_NODE:
        raise Error(f"the benchmark needs Node {_OLDEST_NODE} or newer; {executable} is {major}")
    return executable


def install_peer() -> None:
    def is_installed(name: str, version: str) -> bool:
        file = FOLDER / "node_modules" / name / "package.json"
        return file.exists() and json.loads(file.read_bytes())["version"] == version

    if all(itertools.starmap(is_installed, _packages().items())):
        return
    command = [_program("npm"), "install", "--no-audit", "--no-fund", "--ignore-scripts"]
    if subprocess.run(command, cwd=FOLDER, stdout=sys.stderr).returncode:
        raise Error(f"npm could not install {PEER} in {FOLDER}")


def describe() -> str:
    processor = _field("/proc/cpuinfo", "model name") or platform.machine()
    return (
        f"{processor}, {os.cpu_count()} cores, {platform.system()}; "
        f"Node {_output(node(), '-p', 'process.versions.node')}, {PEER} {_packages()[PEER]}, "
        f"wasmtime {importlib.metadata.version('wasmtime')}, "
        f"onnxruntime {importlib.metadata.version('onnxruntime')}"
    )


def peak_resident_bytes(process: int | str = "self") -> int | None:
    """Known on Linux only. getrusage will not do: a child inherits its parent's peak."""
    peak = _field(f"/proc/{process}/status", "VmHWM")
    return 1024 * int(peak.removesuffix(" kB")) if peak else None


def _packages() -> dict[str, str]:
    return dict(json.loads((FOLDER / "package.json").read_bytes())["dependencies"])


def _program(name: str) -> str:
    """Prefers the virtual environment's own, even when that is not activated."""
    found = shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)
    if found is None:
        raise Error(f"{name} is not installed; `pip install -e '.[dev]'` brings it")
    return found


def _output(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def _field(file: str, name: str) -> str | None:
    if not Path(file).exists():
        return None
    match = re.search(rf"^{name}\s*:\s*(.+)$", Path(file).read_text(), re.MULTILINE)
    return match[1] if match else None
