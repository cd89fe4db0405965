"""Runs one model in Python, on request. contenders.py describes the protocol."""

import json
import sys
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import onnc_wasm

Arrays = Mapping[str, NDArray[Any]]
Job = dict[str, Any]


def read_inputs(ports: list[dict[str, Any]]) -> Arrays:
    return {
        port["name"]: np.fromfile(port["file"], port["dtype"]).reshape(port["shape"])
        for port in ports
    }


def load_compiled(job: Job, feeds: Arrays) -> Callable[[], Arrays]:
    model = onnc_wasm.load(job["folder"], threads=job["threads"])
    if job.get("past"):
        model.run(read_inputs(job["prompt"]))

    def run() -> Arrays:
        if "prompt" in job:
            model.truncate(job["past"])
        return model.run(feeds)

    return run


def load_onnxruntime(job: Job, feeds: Arrays) -> Callable[[], Arrays]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # See trial.py.
    session = onnxruntime.InferenceSession(job["model"], options)
    names = list(job["outputs"])
    return lambda: dict(zip(names, session.run(names, feeds), strict=True))


ENGINES = {"compiled": load_compiled, "onnxruntime": load_onnxruntime}


def answer(job: Job, outputs: Arrays, milliseconds: list[float]) -> None:
    for name, file in job["outputs"].items():
        outputs[name].tofile(file)
    print(json.dumps(milliseconds), flush=True)


def main() -> None:
    job = json.loads(sys.argv[1])
    feeds = read_inputs(job["inputs"])
    launched = perf_counter()
    run = ENGINES[job["engine"]](job, feeds)
    outputs = run()
    answer(job, outputs, [1000 * (perf_counter() - launched)])

    for seconds in sys.stdin:
        milliseconds: list[float] = []
        deadline = perf_counter() + float(seconds)
        while not milliseconds or perf_counter() < deadline:
            start = perf_counter()
            outputs = run()
            milliseconds.append(1000 * (perf_counter() - start))
        answer(job, outputs, milliseconds)


if __name__ == "__main__":
    main()
