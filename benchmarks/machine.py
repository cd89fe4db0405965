"""The machine that the benchmark runs on: its Node, the peer's package and its memory counters."""

import functools
import importlib.metadata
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
    installed = FOLDER / "node_modules" / PEER / "package.json"
    if installed.exists() and json.loads(installed.read_bytes())["version"] == _peer_version():
        return
    command = [_program("npm"), "install", "--no-audit", "--no-fund", "--ignore-scripts"]
    if subprocess.run(command, cwd=FOLDER, stdout=sys.stderr).returncode:
        raise Error(f"npm could not install {PEER} in {FOLDER}")


def describe() -> str:
    processor = _field("/proc/cpuinfo", "model name") or platform.machine()
    return (
        f"{processor}, {os.cpu_count()} cores, {platform.system()}; "
        f"Node {_output(node(), '-p', 'process.versions.node')}, {PEER} {_peer_version()}, "
        f"wasmtime {importlib.metadata.version('wasmtime')}, "
        f"onnxruntime {importlib.metadata.version('onnxruntime')}"
    )


def peak_resident_bytes(process: int | str = "self") -> int | None:
    """Known on Linux only. getrusage will not do: a child inherits its parent's peak."""
    peak = _field(f"/proc/{process}/status", "VmHWM")
    return 1024 * int(peak.removesuffix(" kB")) if peak else None


def _peer_version() -> str:
    return str(json.loads((FOLDER / "package.json").read_bytes())["dependencies"][PEER])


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
