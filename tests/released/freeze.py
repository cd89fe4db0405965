"""Records a release: `python -m tests.released.freeze FOLDER`, with that release as `onnc_wasm`.

A recorded folder is never made again. The models are seeded, and the outputs are onnxruntime's.
"""

import sys
from pathlib import Path

import numpy as np
import onnx

import onnc_wasm
from onnc_wasm.cli import main
from tests.released import surface
from tests.support.graphs import Graph, reference


def convolutional() -> tuple[Graph, list[str]]:
    g = Graph(seed=1)
    features = g.Relu(g.Conv(g.input(1, 2, 5, 5), g.normal(4, 2, 3, 3), g.normal(4)))
    return g, [g.Gemm(g.Flatten(features), g.normal(36, 3, scale=0.1))]


def ranged() -> tuple[Graph, list[str]]:
    """One size is given with the input, and one is found by the run."""
    g = Graph(seed=2)
    y = g.MatMul(g.input(5, 6, declared=["rows", 6]), g.normal(6, 4))
    return g, [y, g.NonZero(g.Greater(y, np.float32(0)))]


def looping() -> tuple[Graph, list[str]]:
    """It runs for as many turns as its first input says."""
    g = Graph(seed=3)
    turns, x = g.input(value=np.int64(3)), g.input(8, 8)
    weights = g.Identity(g.normal(8, 8, scale=0.4))
    body = g.subgraph(
        lambda _, go_on, x: [go_on, g.Tanh(g.MatMul(x, weights))],
        *(np.int64, np.bool_, np.float32),
        scalars=2,
    )
    return g, [g.Loop(turns, np.array(True), x, body=body)]


def quantized() -> tuple[Graph, list[str]]:
    g = Graph(seed=4)
    scale, zero = np.float32(1 / 32), np.uint8(128)
    x = g.QuantizeLinear(g.input(3, 8), scale, zero)
    weights = g.random.integers(-60, 60, (8, 5), np.int8)
    y = g.QLinearMatMul(x, scale, zero, weights, np.float32(1 / 128), np.int8(0), scale, zero)
    return g, [g.DequantizeLinear(y, scale, zero)]


BUILDS = {
    "fixed": (convolutional, {}),
    "ranges": (ranged, {"dims": {"rows": (1, 9)}}),
    "threads": (looping, {"threads": True}),
    "int8": (quantized, {}),
    "wasi": (looping, {"target": "wasi"}),
    "embed": (ranged, {"dims": {"rows": (1, 9)}, "embed": True}),
}


def freeze(root: Path) -> None:
    for name, (make, options) in BUILDS.items():
        g, outputs = make()
        model, folder = g.model(*outputs), root / name
        onnc_wasm.build(model, folder / "bin", **options)
        onnx.save(model, folder / "model.onnx")
        np.savez(folder / "inputs.npz", **g.feeds)
        np.savez(
            folder / "outputs.npz", **dict(zip(outputs, reference(model, g.feeds), strict=True))
        )
        files = [folder / f"{index}.pb" for index in range(len(g.feeds))]
        for file, array in zip(files, g.feeds.values(), strict=True):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), file)
        assert main(["onnc", "pb2t", *map(str, files), str(folder / "inputs.tensor")]) == 0
        for file in files:
            file.unlink()
    lines = [*surface.python(), *surface.command(), *surface.loader(root / "threads" / "bin")]
    (root / "surface.txt").write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
