"""Times a build as a user's program would run it: in a process of its own."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onnc_wasm import host
from onnc_wasm.artifact.manifest import OPEN_HIGH, STRING_TYPE, Dimension, Manifest, Port, Tie
from onnc_wasm.errors import Error
from onnc_wasm.host import feeds
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.support import progress
from onnc_wasm.support.text import bytes_text, counted, seconds_text, table
from onnc_wasm.tools.profile.engines import MIN_RUNS, run_node

LAUNCHES = 3
# V8 goes on optimising through the first runs, so this fraction of the time is not counted.
_WARM_UP = 0.25
# Enough for any median, and it bounds the memory that the times themselves take.
_MAX_RUNS = 100_000
_STOPWATCH = Path(__file__).with_name("stopwatch.mjs")


@dataclass(frozen=True)
class Timing:
    engine: str
    threads: int  # As many as the model got.
    shapes: dict[str, tuple[int, ...]]
    runs: int
    median_seconds: float
    fastest_seconds: float
    low_seconds: float  # A tenth of the runs were faster,
    high_seconds: float  # and a tenth slower.
    first_result_seconds: float  # From `load` to the first outputs: the median of the launches.
    peak_bytes: int | None  # Resident by then, where the system tells.
    idle_bytes: int | None  # The part of that which the process had before `load`.


def manifest_of(build: Path, engine: str) -> Manifest:
    """Asks the host that will run it, since only JavaScript can open an embedded build."""
    if engine != "node":
        with host.load(build) as model:
            return model.manifest
    found = json.loads(run_node([_STOPWATCH, json.dumps({"loader": _loader(build)})]))
    inputs = tuple(Port(p["name"], p["dtype"], tuple(p["shape"])) for p in found["inputs"])
    dimensions = tuple(Dimension(**each) for each in found["dimensions"])
    is_open = any(size.high == OPEN_HIGH for size in dimensions)
    words = tuple(found.get("words", ()))
    state = tuple(Tie(**tie) for tie in found.get("state", ()))
    return Manifest(build.name, inputs, (), dimensions, 0, 0, is_open, words=words, state=state)


def time_build(
    build: Path,
    manifest: Manifest,
    inputs: Mapping[str, Array],
    *,
    engine: str = "wasmtime",
    threads: int = 1,
    seconds: float = 2.0,
) -> Timing:
    words = feeds.word_table(manifest)
    arrays = feeds.arrays(manifest, inputs, words)
    feeds.sizes(manifest, arrays)
    with tempfile.TemporaryDirectory(prefix="onnc-wasm-") as folder:
        described = []
        for index, (port, array) in enumerate(zip(manifest.inputs, arrays, strict=True)):
            file = Path(folder, str(index))
            if port.dtype == STRING_TYPE:
                file.write_text(json.dumps(np.array([*words], object)[array.ravel()].tolist()))
            else:
                file.write_bytes(array.tobytes())
            described.append({**vars(port), "shape": array.shape, "file": str(file)})
        request = {"inputs": described, "threads": threads}
        plan = {
            "warmUp": _WARM_UP * seconds,
            "seconds": seconds,
            "minRuns": MIN_RUNS,
            "maxRuns": _MAX_RUNS,
        }
        replies = []
        for launch in range(1, LAUNCHES + 1):
            progress.report(f"timing, process {launch} of {LAUNCHES}")
            replies.append(_launch(build, engine, request | (plan if launch == LAUNCHES else {})))

    last = replies[-1]
    deciles = statistics.quantiles(last["times"], n=10, method="inclusive")
    return Timing(
        engine="native" if _is_native(build) else engine,
        threads=last["threads"],
        shapes={each["name"]: each["shape"] for each in described},
        runs=len(last["times"]),
        median_seconds=statistics.median(last["times"]),
        fastest_seconds=min(last["times"]),
        low_seconds=deciles[0],
        high_seconds=deciles[-1],
        first_result_seconds=statistics.median(reply["first"] for reply in replies),
        peak_bytes=last["peak"],
        idle_bytes=last["idle"],
    )


def as_text(timing: Timing) -> str:
    spread = f"{seconds_text(timing.low_seconds)} to {seconds_text(timing.high_seconds)}"
    rows = [
        ("median", seconds_text(timing.median_seconds), f"of {timing.runs:,} runs"),
        ("spread", spread, f"the middle 80%; fastest {seconds_text(timing.fastest_seconds)}"),
        (
            "first result",
            seconds_text(timing.first_result_seconds),
            "with loading, in a new process",
        ),
    ]
    if timing.peak_bytes is not None and timing.idle_bytes is not None:
        added = bytes_text(timing.peak_bytes - timing.idle_bytes)
        rows.append(("memory", added, f"the process peaks at {bytes_text(timing.peak_bytes)}"))
    inputs = [("input", name, str(list(shape))) for name, shape in timing.shapes.items()]
    return f"{timing.engine}, {counted(timing.threads, 'thread')}\n{table([*inputs, *rows])}"


def _launch(build: Path, engine: str, request: dict[str, Any]) -> Any:
    if engine == "node":
        return json.loads(run_node([_STOPWATCH, json.dumps(request | {"loader": _loader(build)})]))
    command = [sys.executable, "-P", "-m", "onnc_wasm.tools.profile.stopwatch"]
    done = subprocess.run(
        [*command, json.dumps(request | {"build": str(build)})], capture_output=True, text=True
    )
    if done.returncode:
        raise Error(done.stderr.strip() or f"the timed process ended with {done.returncode}")
    return json.loads(done.stdout)


def _loader(build: Path) -> str:
    """Of the modules in the folder, ours is the one with a file of types beside it."""
    types = sorted(build.glob("*.d.mts"))
    if len(types) != 1:
        raise Error(f"{build}: Node needs a folder that holds one build of the wasm target")
    return types[0].with_name(types[0].name.replace(".d.mts", ".mjs")).resolve().as_uri()


def _is_native(build: Path) -> bool:
    files = build.iterdir() if build.is_dir() else [build]
    return not any(file.suffix in (".wasm", ".mjs") for file in files)
