"""The engines that are compared, each in a worker process that runs only when it is told to.

A worker gets its job as a JSON argument. It loads the model, runs it once and answers. Then, for
each line of its input, it runs for that many seconds (at least once) and answers again. To answer
is to write the latest outputs to the job's files and print a JSON list of times in milliseconds.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import machine
from benchmarks.trial import Trial
from onnc_wasm import Error


@dataclass(frozen=True)
class Contender:
    in_node: bool
    compiled: bool
    threads: int = 1
    simd128_only: bool = False
    in_litert: bool = False


CONTENDERS = {
    "node": Contender(in_node=True, compiled=True),
    "peer": Contender(in_node=True, compiled=False),
    "simd128": Contender(in_node=True, compiled=True, simd128_only=True),
    "wasmtime": Contender(in_node=False, compiled=True),
    "native": Contender(in_node=False, compiled=False),
    "library": Contender(in_node=False, compiled=True),
    "node-2": Contender(in_node=True, compiled=True, threads=2),
    "peer-2": Contender(in_node=True, compiled=False, threads=2),
    "twin": Contender(in_node=True, compiled=True),
    "xnnpack": Contender(in_node=True, compiled=False, in_litert=True),
}


class Worker:
    """No time leaves here unless the outputs that came with it were right."""

    def __init__(self, name: str, trial: Trial, process: subprocess.Popen[str]) -> None:
        self._name, self._trial, self._process = name, trial, process
        (self.first_result_ms,) = self._answer()

    def run_for(self, seconds: float) -> list[float]:
        print(seconds, file=self._process.stdin, flush=True)
        return self._answer()

    def peak_resident_bytes(self) -> int | None:
        return machine.peak_resident_bytes(self._process.pid)

    def _answer(self) -> list[float]:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line:
            raise Error(f"{self._name}: the worker ended with status {self._process.wait()}")
        self._trial.check_outputs(self._name)
        return list(json.loads(line))


@contextmanager
def start(name: str, trial: Trial) -> Iterator[Worker]:
    command = _command(CONTENDERS[name], trial)
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, cwd=machine.CHECKOUT
    ) as process:
        try:
            yield Worker(name, trial, process)
        finally:
            process.kill()


def built_file(trial: Trial, suffix: str) -> Path:
    return trial.folder / "build" / f"{trial.model.stem}{suffix}"


def _command(contender: Contender, trial: Trial) -> list[str]:
    job = trial.job(compiled=contender.compiled) | {"threads": contender.threads}
    if contender.compiled:
        loader = built_file(trial, ".mjs")
        job |= {"engine": "compiled", "loader": str(loader), "folder": str(loader.parent)}
    else:
        job |= {"engine": "onnxruntime", "model": str(trial.model)}
    if contender.in_litert:
        job |= {"engine": "litert", "model": str(trial.folder / "model.tflite")}
    if contender.simd128_only:
        job["wasm"] = str(built_file(trial, ".wasm"))
    if contender.in_node:
        return [machine.node(), str(machine.FOLDER / "workers" / "run.mjs"), json.dumps(job)]
    return [sys.executable, "-m", "benchmarks.workers.run", json.dumps(job)]
