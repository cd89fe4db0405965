"""The models that transformers.js carries in its source."""

import hashlib

import numpy as np
import onnx
import pytest

from onnc_wasm.tools.bundle.operators import OPERATORS
from tests.support.bundles import play
from tests.support.commands import succeed
from tests.support.graphs import assert_close, reference

# How the SHA-256 of each starts, in src/ops/registry.js of versions 3.8.1 and 4.3.2.
DIGESTS = {
    "nearest": ["b21dfdb55f63bb28"],
    "linear": ["e347f5dce9c5c5e6"],
    "cubic": ["0c13d523b5ac9f30"],
    "matmul": ["6434577e4f88c7e2"],
    "stft": ["69fe4fe6ed0caac9"],
    "rfft": ["16687a4aa9a81d1a", "254de38be606291f"],
    "topk": ["79195acd6a86924e"],
    "slice": ["07f1a48f57b8963d"],
}


def test_their_bytes_are_the_librarys():
    def digest(model):
        return hashlib.sha256(model.SerializeToString()).hexdigest()[:16]

    assert {each.name: list(map(digest, each.originals())) for each in OPERATORS} == DIGESTS


@pytest.fixture(scope="module")
def bundle(scaler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    onnx.save(scaler, folder / "model.onnx")
    (folder / "config.json").write_text("{}")
    succeed("bundle", folder, "-o", folder / "ort")
    return folder / "ort"


def draw(name, rank, random):
    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    def sizes(count, high=6):
        return random.integers(1, high, count).tolist()

    match name:
        case "nearest" | "linear" | "cubic":
            planes = sizes(2, 3)
            return {"x": normal(*planes, *sizes(2, 12)), "s": np.array([*planes, *sizes(2, 20)])}
        case "matmul":
            *batch, m, k, n = sizes(5)
            lefts = [k], [m, k], [batch[1], m, k], [*batch, m, k], [batch[0], 1, m, k]
            rights = [k], [k, n], [batch[1], k, n], [*batch, k, n], [1, k, n]
            left, right = (shapes[random.integers(5)] for shapes in (lefts, rights))
            return {"a": normal(*left), "b": normal(*right)}
        case "stft":
            length, step = random.choice([8, 12, 16]), random.integers(1, 9)
            signal = normal(*sizes(1, 3), random.integers(16, 60), 1)
            return {"s": signal, "j": np.array(step), "w": normal(length), "l": np.array(length)}
        case "rfft":
            axis = random.integers(rank - 1) - rank * random.integers(2)
            return {"x": normal(*(n + 1 for n in sizes(rank - 1, 18)), 1), "a": np.array(axis)}
        case "topk":
            shape = sizes(random.integers(1, 4), 30)
            return {"x": normal(*shape), "k": random.integers(1, shape[-1] + 1, 1)}
    rank = random.integers(1, 6)
    axes = random.permutation(rank)[: random.integers(1, rank + 1)] - rank * random.integers(2)
    starts, ends = random.integers(-6, 7, (2, len(axes)))
    steps = random.choice([1, 1, 2, -1], len(axes))
    return {"x": normal(*sizes(rank)), "s": starts, "e": ends, "a": axes, "t": steps}


@pytest.mark.slow
@pytest.mark.parametrize("operator", OPERATORS, ids=lambda each: each.name)
def test_each_agrees_with_onnxruntime(bundle, operator):
    random = np.random.default_rng(0)
    for model in operator.originals():
        rank = len(model.graph.input[0].type.tensor_type.shape.dim)
        runs = [draw(operator.name, rank, random) for _ in range(30)]
        for feeds, actual in zip(runs, play(bundle, model.SerializeToString(), runs), strict=True):
            assert not isinstance(actual, str), actual
            assert_close(actual.values(), reference(model, feeds), 1e-4, noise=1e-4)
