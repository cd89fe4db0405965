"""Loads a build and times it, in a new process. bench.py writes the request and reads the reply."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnc_wasm.artifact.manifest import STRING_TYPE
from onnc_wasm.errors import Error
from onnc_wasm.host import load


def measure(request: dict[str, Any]) -> dict[str, Any]:
    inputs = {port["name"]: _values(port).reshape(port["shape"]) for port in request["inputs"]}
    idle, start = _peak_bytes(), perf_counter()
    with load(request["build"], request["threads"]) as model:

        def run() -> None:
            if model.manifest.state:
                model.reset()
            model.run(inputs)

        run()
        reply: dict[str, Any] = {"first": perf_counter() - start, "threads": model.threads}
        reply |= {"idle": idle, "peak": _peak_bytes()}
        if "seconds" in request:
            max_runs = request["maxRuns"]
            _repeat(run, request["warmUp"], 1, max_runs)
            reply["times"] = _repeat(run, request["seconds"], request["minRuns"], max_runs)
    return reply


def _values(port: dict[str, Any]) -> NDArray[Any]:
    if port["dtype"] == STRING_TYPE:
        return np.array(json.loads(Path(port["file"]).read_bytes()), object)
    return np.fromfile(port["file"], port["dtype"])


def _repeat(run: Callable[[], object], seconds: float, min_runs: int, max_runs: int) -> list[float]:
    times: list[float] = []
    deadline = perf_counter() + seconds
    while len(times) < min_runs or (len(times) < max_runs and perf_counter() < deadline):
        start = perf_counter()
        run()
        times.append(perf_counter() - start)
    return times


def _peak_bytes() -> int | None:
    if sys.platform == "linux":  # There getrusage also counts what the parent process held.
        found = re.search(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())
        return 1024 * int(found[1]) if found else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


if __name__ == "__main__":
    try:
        print(json.dumps(measure(json.loads(sys.argv[1]))))
    except Error as error:
        sys.exit(str(error))
