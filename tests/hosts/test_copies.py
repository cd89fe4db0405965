"""Models that are pickled or copied."""

import copy
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import onnc_wasm
from tests.support import released, stepping
from tests.support.graphs import Graph, assert_close, reference
from tests.support.refusals import refused
from tests.support.stepping import Attender, compiled


def pickled(model):
    return pickle.loads(pickle.dumps(model))


COPIES = pickled, copy.copy, copy.deepcopy
RANGED = {"batch": (1, 2), "new": (1, 200), "past": (0, 250)}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("name", ["threads", "wasi"])
def test_a_copy_needs_neither_the_folder_nor_the_original(name, tmp_path):
    folder = shutil.copytree(released.build(name), tmp_path / "build")
    with onnc_wasm.load(folder, threads=2) as model:
        shutil.rmtree(folder)
        copies = [way(model) for way in COPIES]
    for each in (*copies, pickled(copies[0])):
        released.assert_right(name, each.run(released.inputs(name)))
        assert (each.threads, each.manifest) == (model.threads, model.manifest)
    with refused("closed"):
        pickle.dumps(model)


@pytest.mark.parametrize(
    "options", [{"target": "wasi"}, slow({"target": "native", "embed": True}), slow({})]
)
def test_large_weights_outlast_their_file(options, tmp_path):
    g = Graph()
    x = g.input(1, 600)
    first, second = (g.model(g.MatMul(x, g.normal(600, 600))) for _ in range(2))
    onnc_wasm.build(first, tmp_path, **options)
    model = onnc_wasm.load(tmp_path)
    onnc_wasm.build(second, tmp_path, **options)
    with ThreadPoolExecutor(3) as together:
        for each in together.map(lambda way: way(model), COPIES):
            assert_close(each.run(g.feeds).values(), reference(first, g.feeds))

    model = onnc_wasm.load(tmp_path)
    for file in tmp_path.iterdir():
        os.truncate(file, 10)
    with refused("overwritten since"):
        pickle.dumps(model)


@pytest.mark.parametrize(
    "options",
    [
        {"target": "wasi"},
        slow({"dims": RANGED}),
        slow({"target": "native"}),
        slow({"threads": True}),
    ],
)
def test_a_copy_goes_on_from_the_cache_on_its_own(options, tmp_path):
    layer = Attender()
    onnc_wasm.build(layer.model, tmp_path, state=layer.ties, **options)
    model, by_hand = pickled(onnc_wasm.load(tmp_path, threads=2)), layer.by_hand(batch=2)
    for count, way in zip((3, 100, 1), COPIES, strict=True):
        by_hand.check(model, layer.feeds(count, batch=2))
        original, model = model, way(model)
        original.run(layer.feeds(2, batch=2))
    model.truncate(7)
    by_hand.truncate(7)
    by_hand.check(model := pickled(model), layer.feeds(200, batch=2))
    with refused("a reset starts anew"):
        pickled(model).run(layer.feeds(1, batch=1))
    if "dims" in options:
        model.run(layer.feeds(100, batch=2))
        with refused("is 307", "reset the model first"):
            pickled(model)
    model.reset()
    layer.by_hand(batch=1).check(pickled(model), layer.feeds(2, batch=1))


def test_a_copy_takes_state_that_runs_replace():
    g = Graph()
    x, total, count = g.input(2, 3), g.input(2, 3), g.input(value=np.array(0))
    ties = {g.Add(total, x): total, g.Add(count, np.array(1)): count}
    mean = g.Div(next(iter(ties)), g.Cast(list(ties)[1], to=1))
    model, seen = compiled(g.model(mean, *ties), state=ties), []
    for way in COPIES:
        seen.append(g.normal(2, 3))
        assert_close(model.run({x: seen[-1]}).values(), [np.mean(seen, axis=0)])
        model = way(model)


@pytest.mark.slow
def test_a_language_model_is_copied_between_its_tokens():
    proto = stepping.llama("genai")
    model, by_hand = compiled(proto, state=stepping.CACHES), stepping.llama_by_hand(proto)
    for past, count in [(0, 5), (5, 1), (6, 1)]:
        by_hand.check(model := pickled(model), stepping.tokens(proto, past, count), 1e-4)


@pytest.mark.parametrize("target", ["wasi", slow("native")])
def test_only_a_seed_makes_a_copy_draw_the_same(target, tmp_path):
    g = Graph()
    y = g.RandomUniform(shape=[8])
    onnc_wasm.build(g.model(y), tmp_path, target=target)
    for seed, distinct in [(7, 2), (None, 5)]:
        model = onnc_wasm.load(tmp_path, seed=seed)
        first = model.run({})[y].tobytes()
        later = [each.run({})[y].tobytes() for each in [*(way(model) for way in COPIES), model]]
        assert len({first, *later}) == distinct


def test_a_copy_keeps_the_cap_on_its_memory(tmp_path):
    g = Graph()
    x = g.input(2, 2, declared=["n", "m"])
    onnc_wasm.build(g.model(g.Neg(x)), tmp_path, target="wasi")
    with refused("the cap is 8000000"):
        pickled(onnc_wasm.load(tmp_path, max_memory=8_000_000)).run({x: g.normal(2000, 2000)})
