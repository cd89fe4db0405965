"""Caches that grow in place, against onnxruntime."""

import numpy as np
import pytest

from onnc_wasm import compiler
from onnc_wasm.ir import sizes
from onnc_wasm.ir.program import calls_in
from tests.support.graphs import Graph
from tests.support.refusals import refused
from tests.support.stepping import CACHES, Attender, ByHand, compiled, llama, llama_by_hand, tokens

RANGED = {"batch": (1, 3), "new": (1, 70), "past": (0, 300)}
BINDINGS = {"open": {}, "ranged": RANGED, "mixed": {"past": (0, 300)}}


def copies_its_past(program):
    """Whether a call that writes the state does more work, the longer that is."""
    state = program.graph.state
    lengths = {pair.shape[pair.axis].name for pair in state.pairs if pair.is_cache}
    written = (view for _, call in calls_in(program.graph.steps) for view in call.writes)
    extents = (n for view in written if view.buffer in state.buffers for n in view.shape)
    return any(symbol.name in lengths for n in extents for symbol in sizes.symbols(n))


@pytest.mark.parametrize("dims", BINDINGS.values(), ids=BINDINGS)
def test_any_order_of_runs_failures_cuts_and_resets(dims):
    layer, random = Attender(), np.random.default_rng(0)
    program = compiler.plan(layer.model, state=layer.ties, dims=dims)
    assert program.graph.is_open == (dims is not RANGED)
    assert not copies_its_past(program)
    with compiler.instantiate(program) as model:
        for batch in (1, 3, 2):
            reference, length = layer.by_hand(batch), 0
            with refused("index is out of range"):  # Nor does this one settle the batch.
                model.run(layer.feeds(5, batch % 3 + 1, pick=2))
            while length < 230:
                count = int(random.choice([1, 1, 1, 2, 7, 70]))
                if (choice := random.random()) < 0.2:
                    with refused("index is out of range"):
                        model.run(layer.feeds(count, batch, pick=2))
                elif choice < 0.3:
                    length = int(random.integers(length // 2, length + 1))
                    model.truncate(length)
                    reference.truncate(length)
                else:
                    reference.check(model, layer.feeds(count, batch))
                    length += count
            with refused(f"'batch' is {batch}", "reset"):
                model.run(layer.feeds(1, batch % 3 + 1))
            with refused(f"holds {length}", length + 1):
                model.truncate(length + 1)
            reference.check(model, layer.feeds(1, batch))
            model.reset()


def test_a_range_bounds_the_past_that_a_run_takes():
    layer = Attender()
    with compiled(
        layer.model, state=layer.ties, dims={"batch": 1, "new": 1, "past": (0, 3)}
    ) as model:
        reference = layer.by_hand()
        for _ in range(4):
            reference.check(model, layer.feeds(1))
        with refused("'past' is 4", "at most 3"):
            model.run(layer.feeds(1))
        model.truncate(2)
        reference.truncate(2)
        reference.check(model, layer.feeds(1))


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("optimum", 1e-4), pytest.param("genai", 1e-4, marks=pytest.mark.slow), ("genai_q4", 5e-2)],
)
def test_a_language_model_over_a_prompt_and_64_tokens(name, tolerance):
    proto = llama(name)
    program = compiler.plan(proto, state=CACHES)
    assert all(pair.is_cache for pair in program.graph.state.pairs)
    assert name != "optimum" or not copies_its_past(program)
    with compiler.instantiate(program) as model:
        assert [port.name for port in model.manifest.outputs] == ["logits"]
        reference = llama_by_hand(proto)
        reference.check(model, tokens(proto, 0, 5), tolerance)
        for past in range(5, 80):
            reference.check(model, tokens(proto, past, 1), tolerance)
        model.truncate(9)
        reference.truncate(9)
        reference.check(model, tokens(proto, 9, 3, seed=1), tolerance)

        # A padded row has GroupQueryAttention write among the rows that the cache holds.
        model.reset()
        reference = llama_by_hand(proto, batch=2)
        for past, count in ((0, 6), (6, 1), (7, 1), (8, 1)):
            feeds = tokens(proto, past, count, batch=2)
            feeds["attention_mask"][1, 3:6] = 0
            with refused("out of range"):
                model.run(feeds | {"input_ids": feeds["input_ids"] + 10**6})
            actual, expected = model.run(feeds)["logits"], reference.run(feeds)["logits"]
            limit = tolerance * np.abs(expected).max()
            np.testing.assert_allclose(actual[:, :3], expected[:, :3], atol=limit)


def merged_decoder():
    """As optimum merges Whisper's: the first step makes both caches, and later ones keep one."""
    g = Graph()
    x = g.input(1, 2, 1, 8, declared=["batch", 2, "new", 8])
    heard = g.input(1, 2, 5, 8, declared=["batch", 2, "frames", 8])
    has_past = g.input(value=np.array([False]))
    own, cross = (g.input(1, 2, 0, 8, declared=["batch", 2, name, 8]) for name in ("past", "kept"))

    def attend(*memories):
        y = x
        for memory in memories:
            y = g.MatMul(g.Softmax(g.MatMul(y, g.Transpose(memory, perm=[0, 1, 3, 2]))), memory)
        return y

    def first():
        memories = g.Tanh(x), g.Sin(heard)
        return [attend(*memories), *memories]

    def later():
        present = g.Concat(own, g.Tanh(x), axis=2)
        return [attend(present, cross), present, np.zeros((0, 2, 1, 8), np.float32)]

    y, *presents = g.branch(has_past, later, first, outputs=3)

    def feeds(count, frames, is_later):
        return {
            x: g.normal(1, 2, count, 8),
            heard: g.normal(1, 2, frames, 8),
            has_past: np.array([is_later]),
        }

    return g.model(y, *presents), dict(zip(presents, (own, cross), strict=True)), feeds


@pytest.mark.parametrize("is_open", [True, False])
def test_a_merged_decoder_keeps_what_its_first_step_made(is_open):
    proto, ties, feeds = merged_decoder()
    ranges = {"batch": 1, "new": (1, 4), "frames": (1, 99), "past": (0, 99), "kept": (0, 99)}
    program = compiler.plan(proto, state=ties, dims={} if is_open else ranges)
    assert [pair.is_cache for pair in program.graph.state.pairs] == [True, False]
    assert not copies_its_past(program)
    own, _ = ties.values()
    reference = ByHand(proto, ties, dict.fromkeys(ties.values(), np.zeros((1, 2, 0, 8), "f")))
    with compiler.instantiate(program) as model:
        for frames in (9, 90, 4):  # With no reset: the first branch replaces both.
            reference.check(model, feeds(4, frames, False))
            for _ in range(80):
                reference.check(model, feeds(1, 1, True))
            model.truncate(3)
            reference.truncate(3, [own])
            reference.check(model, feeds(2, 1, True))


def test_two_concatenations_onto_one_past_do_not_share_their_rows():
    g = Graph()
    x, past = g.input(1, 4, declared=["new", 4]), g.input(0, 4, declared=["past", 4])
    one, other = g.Concat(past, g.Neg(x), axis=0), g.Concat(past, x, axis=0)
    longer = g.Concat(other, g.Exp(x), axis=0)
    for kept in (one, longer):
        proto = g.model(g.Add(one, g.Sin(other)), g.Relu(longer), kept)
        reference = ByHand(proto, {kept: past}, {past: g.feeds[past]})
        with compiled(proto, state={kept: past}) as model:
            for count in (2, 1, 70, 1):
                reference.check(model, {x: g.normal(count, 4)})


def test_caches_of_one_name_may_grow_apart_and_one_may_be_named_as_its_input():
    g = Graph()
    x = g.input(1, 4, declared=["n", 4])
    slow, fast = (g.input(0, 4, declared=["n", 4]) for _ in range(2))
    ties = {g.Concat(slow, x, axis=0): slow, g.Concat(fast, x, g.Neg(x), axis=0): fast}
    proto = g.model(*map(g.Relu, ties), *ties)
    reference = ByHand(proto, ties, {name: g.feeds[name] for name in ties.values()})
    with compiled(proto, state=ties) as model:
        assert all(tie.is_cache for tie in model.manifest.state)
        for count in (2, 1, 70, 1):
            reference.check(model, {x: g.normal(count, 4)})


def test_a_cache_of_halves_grows_in_place():
    g = Graph()
    x = g.input(value=np.ones((1, 4), np.float16), declared=["new", 4])
    past = g.input(value=np.ones((0, 4), np.float16), declared=["past", 4])
    present = g.Concat(past, x, axis=0)
    proto = g.model(g.Neg(present), present)
    program = compiler.plan(proto, state={present: past})
    assert program.graph.state.can_truncate and not copies_its_past(program)
    reference = ByHand(proto, {present: past}, {past: g.feeds[past]})
    with compiler.instantiate(program) as model:
        for count in (2, 1, 70, 1):
            reference.check(model, {x: g.normal(count, 4).astype(np.float16)})


def test_a_build_without_the_flag_names_the_pairs():
    proto = llama("optimum")
    (note,) = compiler.read(proto, compiler.Bindings()).notes
    assert "4 outputs" in note and "--state 'present.*=past_key_values.*'" in note
