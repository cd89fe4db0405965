"""Whitens correlated samples in WebAssembly: `python examples/eig/decorrelate.py [FOLDER]`."""

import sys
from pathlib import Path

import numpy as np
import onnx
import operators  # noqa: F401  Importing it registers Eig and Covariance.

import onnc_wasm

# Y = (X - mean) C^(-1/2), where the covariance C is P diag(L) P'.
MODEL = """
<ir_version: 10, opset_import: ["" : 17, "example" : 1]>
decorrelate (float[samples, features] X) => (float[samples, features] Y) {
    mean = ReduceMean <axes = [0]> (X)
    centred = Sub (X, mean)
    C = example.Covariance (X)
    L, P = example.Eig (C)
    deviations = Sqrt (L)
    scaled = Div (P, deviations)
    Pt = Transpose (P)
    whitening = MatMul (scaled, Pt)
    Y = MatMul (centred, whitening)
}
"""


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(MODEL), folder / "decorrelate.onnx")
    dims = {"samples": (2, 1000), "features": (1, 16)}
    onnc_wasm.build(folder / "decorrelate.onnx", folder / "build", dims=dims)

    random = np.random.default_rng(0)
    samples = (random.normal(size=(500, 4)) @ random.normal(size=(4, 4))).astype(np.float32)
    with onnc_wasm.load(folder / "build") as model:
        whitened = model.run({"X": samples})["Y"]
    for title, data in (("before", samples), ("after", whitened)):
        print(f"covariance {title}:\n{np.cov(data.T, ddof=0).round(3) + 0}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out-eig"))
