"""What compiling costs, and how that grows with a model's nodes and weights."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks.machine import CHECKOUT
from benchmarks.results import Figures
from models.network import Network
from onnc_wasm import Error

_NODES_IN_A_BLOCK = 4


class Cost(NamedTuple):
    seconds: float
    bytes: int


def cold_build(model: Path, folder: Path) -> Cost:
    """Builds in a new process, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        finished = subprocess.run(
            [sys.executable, "-m", "benchmarks.workers.compile", model, folder],
            env=os.environ | {"ONNC_WASM_CACHE": cache},
            stdout=subprocess.PIPE,
            cwd=CHECKOUT,
        )
        seconds = time.perf_counter() - start
    if finished.returncode:
        raise Error(f"compiling {model.name} ended with status {finished.returncode}")
    return Cost(seconds, int(finished.stdout.splitlines()[-1]))


def residual_chain(nodes: int, width: int) -> onnx.ModelProto:
    """Blocks of x + Tanh(x W + b), with weights of their own so that nothing can be shared."""
    random = np.random.default_rng(0)
    shape = [4, width]
    net = Network("chain", "x", shape)
    x = "x"
    for _ in range(nodes // _NODES_IN_A_BLOCK):
        y = net.apply("MatMul", x, net.weight(random.normal(0, width**-0.5, (width, width))))
        y = net.apply("Add", y, net.weight(random.normal(0, 0.1, width)))
        x = net.apply("Add", x, net.apply("Tanh", y))
    return net.finish("y", shape)


# For each thing that grows: the arguments of `residual_chain` before, and at ten times as much.
GROWTHS = {
    "nodes": ((2_000, 16), (20_000, 16)),
    "weights": ((40, 708), (40, 2240)),  # 20 MB and 200 MB.
}


def growth(what: str, folder: Path) -> Figures:
    figures: Figures = {}
    for label, arguments in zip(("small", "large"), GROWTHS[what], strict=True):
        model = folder / f"{label}.onnx"
        onnx.save(residual_chain(*arguments), model)
        cost = cold_build(model, folder / label)
        figures |= {f"seconds.{label}": cost.seconds, f"resident.{label}": cost.bytes}
    return figures
