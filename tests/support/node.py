"""Runs builds and scripts in Node."""

import json
import math
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from onnc_wasm import Error

# The dev extra puts a current Node, which has relaxed SIMD, beside Python.
NODE = shutil.which("node", path=Path(sys.executable).parent) or "node"
_RUNNER = Path(__file__).with_name("run_build.mjs")


def run(
    folder: Path, feeds: Mapping[str, np.ndarray], *, node: str = NODE, **options: Any
) -> dict[str, np.ndarray]:
    """Runs a build through its loader, given `options` such as `threads=2` or `wasm="a/path"`."""
    return run_each([(folder, feeds)], node=node, **options)[0]


def run_each(
    jobs: Sequence[tuple[Path, Mapping[str, np.ndarray]]], *, node: str = NODE, **options: Any
) -> list[dict[str, np.ndarray]]:
    """Runs several builds, or one several times, in one process. A refusal raises `Error`."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        described = [
            {"loader": loader_of(folder).as_uri(), "feeds": _save(feeds, scratch / str(index))}
            for index, (folder, feeds) in enumerate(jobs)
        ]
        request = {"jobs": described, "options": options, "scratch": name}
        reply = json.loads(_execute([node, _RUNNER], json.dumps(request, default=str)))
        if "error" in reply:
            raise Error(reply["error"])
        return [{entry["name"]: _read(entry) for entry in job} for job in reply["results"]]


def evaluate(script: str, /, *, node: str = NODE, flags: Sequence[str] = (), **values: Any) -> Any:
    """The result of an async function's body, in which each of `values` is a constant."""
    constants = "".join(
        f"const {name} = {json.dumps(value, default=str)};\n" for name, value in values.items()
    )
    program = f"{constants}console.log(JSON.stringify(await (async () => {{\n{script}\n}})()));"
    return json.loads(_execute([node, *flags, "--input-type=module"], program))


def loader_of(folder: Path) -> Path:
    (loader,) = Path(folder).resolve().glob("*.mjs")
    return loader


def _execute(command: list[Any], text: str) -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _save(feeds: Mapping[str, np.ndarray], stem: Path) -> list[dict[str, Any]]:
    entries = []
    for index, (name, value) in enumerate(feeds.items()):
        array, file = np.asarray(value), stem.with_suffix(f".{index}")
        if array.dtype.kind in "OU":
            entries.append({"name": name, "shape": array.shape, "strings": array.ravel().tolist()})
            continue
        file.write_bytes(array.tobytes())
        entries.append(
            {"name": name, "dtype": array.dtype.name, "shape": array.shape, "file": file}
        )
    return entries


def _read(entry: dict[str, Any]) -> np.ndarray:
    if "strings" in entry:
        return np.array(entry["strings"], object).reshape(entry["shape"])
    dtype = getattr(ml_dtypes, entry["dtype"], entry["dtype"])
    return np.fromfile(entry["file"], dtype, math.prod(entry["shape"])).reshape(entry["shape"])
