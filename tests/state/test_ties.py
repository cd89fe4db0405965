"""State that is no cache, the sizes that it starts with, and what cannot be tied."""

import numpy as np
import onnx
import pytest

from onnc_wasm import compiler
from tests.control.test_recurrent_models import vowel
from tests.support.graphs import Graph
from tests.support.refusals import refused
from tests.support.shared import shared
from tests.support.stepping import Attender, ByHand, compiled

END = np.array([2**62])


@pytest.mark.parametrize(
    ("name", "dims"),
    [
        ("batch", {}),
        ("batch", {"batch": (1, 3), "steps": (1, 9)}),
        ("its own name", {}),
        ("its own name", {"batch": 2, "steps": 3}),
    ],
)
def test_an_lstm_takes_its_batch_from_the_first_run(name, dims):
    g = Graph()
    x = g.input(3, 2, 4, declared=["steps", "batch", 4])
    h, c = (g.input(1, 2, 5, declared=[1, name, 5]) for _ in range(2))
    y, *last = g.LSTM(
        x, g.normal(1, 20, 4), g.normal(1, 20, 5), None, None, h, c, hidden_size=5, outputs=3
    )
    proto, ties = g.model(y, *last), dict(zip(last, (h, c), strict=True))
    with compiled(proto, state=ties, dims=dims) as model:
        assert model.manifest.format == 2
        for batch in (2, 2) if dims.get("batch") == 2 else (2, 3, 1):
            reference = ByHand(proto, ties, dict.fromkeys((h, c), np.zeros((1, batch, 5), "f")))
            for _ in range(5):
                reference.check(model, {x: g.normal(3, batch, 4)})
            with refused("cannot be cut back", "no cache"):
                model.truncate(0)
            model.reset()


@pytest.mark.parametrize("history", [4, "held"])
@pytest.mark.parametrize("dims", [{}, {"batch": 1, "new": (1, 90)}], ids=["open", "ranged"])
def test_a_streaming_convolution_and_a_sliding_window(history, dims):
    g = Graph()
    x = g.input(1, 3, 5, declared=["batch", 3, "new"])
    pick = g.input(value=np.array([0]))
    past = g.input(1, 3, 4 if history == 4 else 0, declared=["batch", 3, history])
    joined = g.Concat(past, x, axis=2)
    window = g.Slice(joined, np.array([-4 if history == 4 else -20]), END, np.array([2]))
    y = g.Conv(joined, g.normal(2, 3, 5), pads=[0 if history == 4 else 4, 0])
    proto = g.model(g.Gather(y, pick, axis=1), window)
    reference = ByHand(proto, {window: past}, {past: np.zeros_like(g.feeds[past])})
    dims = dims | ({"held": (0, 20)} if dims and history != 4 else {})
    with compiled(proto, state={window: past}, dims=dims) as model:
        assert model.manifest.is_open == (not dims)
        for count in (1, 2, 9, 1, 90, 1, 3):
            reference.check(model, {x: g.normal(1, 3, count), pick: np.array([1])})
            with refused("index is out of range"):
                model.run({x: g.normal(1, 3, count), pick: np.array([2])})
        with refused("no cache"):
            model.truncate(1)


def test_a_remainder_that_the_data_decides_may_be_empty():
    g = Graph()
    x, held = g.input(3, declared=["new"]), g.input(0, declared=["held"])
    both = g.Concat(held, x, axis=0)
    kept = g.Compress(g.Neg(both), g.Greater(both, np.float32(0)))
    proto = g.model(g.Abs(both), kept)
    reference = ByHand(proto, {kept: held}, {held: g.feeds[held]})
    with compiled(proto, state={kept: held}) as model:
        for count in (3, 0, 0, 200, 5, 0, 0, 1):
            reference.check(model, {x: g.normal(count)})


def test_state_may_grow_along_two_axes_swap_places_and_count():
    g = Graph()
    x = g.input(1)
    square = g.input(0, 0, declared=["side", "side"])
    a, b, count = g.input(1), g.input(1), g.input(value=np.array(0))
    ties = {
        g.Add(g.Pad(square, np.array([0, 0, 1, 1])), x): square,
        g.Identity(b): a,
        g.Add(a, x): b,
        g.Add(count, np.array(1)): count,
    }
    proto = g.model(*map(g.Neg, ties), *ties)
    reference = ByHand(proto, ties, {name: np.zeros_like(g.feeds[name]) for name in ties.values()})
    with compiled(proto, state=ties) as model:
        for _ in range(12):
            reference.check(model, {x: g.normal(1)})


def test_a_cache_beside_recurrent_state_is_not_cut_back():
    g = Graph()
    x, total = g.input(1, 4), g.input(1, 4)
    past = g.input(0, 4, declared=["past", 4])
    ties = {g.Concat(past, x, axis=0): past, g.Add(total, x): total}
    with compiled(g.model(*map(g.Neg, ties), *ties), state=ties) as model, refused("no cache"):
        model.truncate(0)


@pytest.mark.parametrize("shapes", [{}, {"input": (1, 576)}], ids=["open", "fixed"])
def test_silero_vad_keeps_its_state(shapes):
    proto = onnx.load(shared("models", "silero-vad", "model.onnx"))
    assert "--state stateN=state" in compiler.read(proto, compiler.Bindings()).notes[0]
    ties, sound = {"stateN": "state"}, vowel(16000, 41 * 512)
    reference = ByHand(proto, ties, {"state": np.zeros((2, 1, 128), np.float32)})
    with compiled(proto, state=ties, shapes=shapes) as model:
        for start in range(0, 40 * 512, 512):
            feeds = {"input": sound[None, start : start + 576], "sr": np.array(16000)}
            actual, expected = model.run(feeds)["output"], reference.run(feeds)["output"]
            np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_patterns_that_tie_nothing_are_refused():
    layer = Attender()
    ((present, past),) = layer.ties.items()
    for state, phrases in (
        ({"nothing*": "v*"}, ["no output matches 'nothing*'", repr(present)]),
        ({past: present}, [f"--state {present}={past}"]),
        ({present: "nothing"}, ["'nothing', which is no input", repr(past)]),
        ({"v*": past}, ["same number of *"]),
        ({present: past, layer.y: past}, ["cannot both feed"]),
        ({present: past, layer.y: layer.x}, ["would return nothing"]),
        ([present], ["must map"]),
        ({present: layer.pick}, [f"output {present!r} cannot feed", "float32", "int64"]),
    ):
        with refused(*phrases):
            compiler.plan(layer.model, state=state)
    with refused("[1, 2, 3, 8]", "0..HIGH"):
        compiler.plan(layer.model, state=layer.ties, dims={"past": 3, "new": 1})


def test_shapes_that_cannot_be_tied_are_refused():
    g = Graph()
    x, held = g.input(2, 3), g.input(2, 3, declared=[2, "width"])
    flat, same, y = g.Flatten(x, axis=0), g.Neg(held), g.Neg(x)
    total = g.ReduceSum(x, keepdims=0)
    with refused("[2, 3]", "not [1, 6]"):
        compiler.plan(g.model(y, flat), state={flat: x})
    with refused("the shape []", "[2, 3]"):
        compiler.plan(g.model(y, total), state={total: x})
    with refused("nothing tells the size of its axis 1", "--dim width=N"):
        compiler.plan(g.model(y, same), state={same: held})
