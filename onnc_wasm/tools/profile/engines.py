"""Runs a module that times its own calls, in wasmtime or in Node."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import wasmtime
from numpy.typing import NDArray

from onnc_wasm.artifact.abi import MAX_DETAIL_BYTES, explain
from onnc_wasm.artifact.variants import FOR_JAVASCRIPT, FOR_WASMTIME
from onnc_wasm.errors import Error
from onnc_wasm.host.runner import Runner
from onnc_wasm.host.wasm import compile_module, engine

ENGINES = ("wasmtime", "node")
MIN_RUNS = 5
_RELAXED_SIMD = "(module (func unreachable f32x4.relaxed_madd drop))"


@dataclass(frozen=True)
class Job:
    module: bytes
    weights: bytes
    sizes: Sequence[int]
    inputs: Sequence[bytes]
    call_count: int
    seconds: float


def best_variant(engine_name: str) -> str:
    if engine_name != "node":
        return FOR_WASMTIME[0]
    probe = f"WebAssembly.validate(new Uint8Array({list(wasmtime.wat2wasm(_RELAXED_SIMD))}))"
    return FOR_JAVASCRIPT[0] if "true" in run_node(["--print", probe]) else "simd"


def tallies(job: Job, engine_name: str) -> NDArray[np.uint64]:
    """For each run and call, the nanoseconds and the iterations that all runs so far have taken."""
    in_node = engine_name == "node"
    status, detail, data = _in_node(job) if in_node else Runner().call(lambda: _in_wasmtime(job))
    if status:
        raise Error(f"the model failed: {explain(status, detail)}")
    return np.frombuffer(data, np.uint64).reshape(-1, max(job.call_count, 1), 2)


def run_node(arguments: Sequence[str | Path]) -> str:
    node = shutil.which("node")
    if node is None:
        raise Error("`node` is not on the PATH: install Node, or use --engine wasmtime")
    done = subprocess.run([node, *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        lines = [line for line in done.stderr.splitlines() if "Error" in line]
        raise Error(f"Node failed: {lines[0] if lines else done.stderr.strip()}")
    return done.stdout


def _in_wasmtime(job: Job) -> tuple[int, str, bytes]:
    store, linker = wasmtime.Store(engine()), wasmtime.Linker(engine())
    store.set_wasi(wasmtime.WasiConfig())
    linker.define_wasi()
    module = compile_module(job.module, "the module")
    exports: Any = linker.instantiate(store, module).exports(store)

    def call(name: str, *arguments: int) -> int:
        return int(exports[f"onnc_{name}"](store, *arguments)) & 0xFFFFFFFF

    def write(content: bytes, address: int) -> None:
        if content:
            exports["memory"].write(store, content, address)

    write(job.weights, call("weights"))
    status = call("init")
    write(np.array(job.sizes, np.int32).tobytes(), call("sizes"))
    for function in ("prepare", "resize_state"):
        if not status and f"onnc_{function}" in exports:
            status = call(function)
    for index, content in enumerate(() if status else job.inputs):
        write(content, call("input", index))
    start, deadline = call("tallies"), time.monotonic() + job.seconds
    runs: list[bytes] = []
    while not status and (len(runs) < MIN_RUNS or time.monotonic() < deadline):
        status = call("run")
        if "onnc_undo" in exports:
            exports["onnc_undo"](store)
        runs.append(exports["memory"].read(store, start, start + 16 * max(job.call_count, 1)))
    address = call("detail")
    detail = exports["memory"].read(store, address, address + MAX_DETAIL_BYTES).partition(b"\0")[0]
    return status, detail.decode(), b"".join(runs)


def _in_node(job: Job) -> tuple[int, str, bytes]:
    with tempfile.TemporaryDirectory(prefix="onnc-wasm-") as name:
        folder = Path(name)
        inputs = {f"input{index}": content for index, content in enumerate(job.inputs)}
        for file, content in {"module": job.module, "weights": job.weights, **inputs}.items():
            (folder / file).write_bytes(content)
        request = {
            "folder": name,
            "sizes": job.sizes,
            "inputs": list(inputs),
            "calls": max(job.call_count, 1),
            "seconds": job.seconds,
            "minRuns": MIN_RUNS,
        }
        reply = json.loads(run_node([Path(__file__).with_name("tally.mjs"), json.dumps(request)]))
        return reply["status"], reply["detail"], (folder / "tallies").read_bytes()
