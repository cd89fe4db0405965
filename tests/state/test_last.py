"""`--last` gives onnxruntime's last position, and leaves the others out wherever that is exact."""

import numpy as np
import onnx
import pytest

from models.published import language
from onnc_wasm import compiler
from onnc_wasm.ir import sizes
from onnc_wasm.ir.program import calls_in
from tests.support.graphs import Graph, assert_close, reference
from tests.support.refusals import refused
from tests.support.stepping import CACHES, EXPORTED, llama, llama_by_hand, tokens

VOCABULARY = 1000


def holds_all_logits(program, length):
    """Whether any call writes as many values as all positions have logits."""
    views = (view for _, call in calls_in(program.graph.steps) for view in call.writes)
    values = {s: length if "length" in s.name else 1 for s in program.graph.given_symbols}
    return any(sizes.typical(view.buffer.size, values) >= length * VOCABULARY for view in views)


def float_head(g, h):
    return g.Add(g.MatMul(h, g.normal(32, VOCABULARY)), g.normal(VOCABULARY))


def packed_head(g, h):
    codes = g.random.integers(0, 256, (VOCABULARY, 1, 16), np.uint8)
    how = {"K": 32, "N": VOCABULARY, "bits": 4, "block_size": 32, "domain": "com.microsoft"}
    return g.MatMulNBits(h, codes, g.normal(VOCABULARY), **how)


def dynamic_head(g, h):
    codes, scale, zero = g.DynamicQuantizeLinear(h, outputs=3)
    weights = g.random.integers(-60, 60, (32, VOCABULARY), np.int8)
    return g.Mul(g.Cast(g.MatMulInteger(codes, weights, zero), to=onnx.TensorProto.FLOAT), scale)


def half_head(g, h):
    halves = g.Cast(h, to=onnx.TensorProto.FLOAT16)
    return g.MatMul(halves, g.normal(32, VOCABULARY).astype(np.float16))


def branching_head(g, h):
    chosen = g.input(value=np.array(True))
    return g.branch(chosen, lambda: float_head(g, h), lambda: g.Softmax(float_head(g, h)))


@pytest.mark.parametrize("head", [float_head, packed_head, dynamic_head, half_head, branching_head])
@pytest.mark.parametrize(
    "dims",
    [
        {},
        {"batch": 3, "length": 7},
        pytest.param({"batch": (1, 3), "length": (1, 7)}, marks=pytest.mark.slow),
    ],
    ids=["open", "fixed", "ranged"],
)
def test_the_vocabulary_is_scored_for_one_position(head, dims):
    g = Graph()
    x = g.input(3, 7, 32, declared=["batch", "length", 32])
    mixed = g.Add(x, g.CumSum(x, np.array(1)))
    proto = g.model(y := head(g, g.LayerNormalization(mixed, g.normal(32))))
    program = compiler.plan(proto, last=[y], dims=dims)
    assert not holds_all_logits(program, 7)
    with compiler.instantiate(program) as model:
        for batch, length in [(3, 7)] if dims.get("batch") == 3 else [(3, 7), (1, 1), (2, 2)]:
            feeds = g.feeds | {x: g.normal(batch, length, 32)}
            (expected,) = reference(proto, feeds)
            assert_close(model.run(feeds).values(), [expected[:, -1:]], 2e-3)


def test_what_is_needed_whole_stays_whole():
    g = Graph()
    x = g.input(2, 5, 5, declared=[2, "length", 5])
    h = g.MatMul(x, g.normal(5, 5))
    across = g.Softmax(h, axis=1)
    flipped = g.Slice(g.Exp(x), np.array([-1]), np.array([-99]), np.array([1]), np.array([-1]))
    turned = g.Transpose(g.Sin(x), perm=[0, 2, 1])
    outputs = g.Relu(h), across, g.Neg(flipped), g.Neg(turned), h
    for dims in ({}, {"length": 5}):
        *expected, whole = reference(g.model(*outputs), g.feeds)
        actual = g.run(*outputs, last=outputs[:-1], dims=dims)
        assert_close(actual, [*(each[:, -1:] for each in expected), whole])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "tolerance"), [("optimum", 1e-3), ("genai_q4", 5e-2)])
def test_a_language_model_keeps_its_whole_cache(name, tolerance):
    proto = llama(name)
    if name == "optimum":
        proto = onnx.load_from_string(language.in_4_bits(EXPORTED / "llama_optimum.onnx"))
    by_hand = llama_by_hand(proto, batch=2)
    with compiler.instantiate(compiler.plan(proto, state=CACHES, last=["logits"])) as model:
        for past, count in ((0, 9), (9, 1), (10, 1)):
            feeds = tokens(proto, past, count, batch=2)
            assert_close(
                model.run(feeds).values(), [by_hand.run(feeds)["logits"][:, -1:]], tolerance
            )


def test_what_has_no_last_position_is_refused():
    g = Graph()
    x = g.input(2, 3, declared=["length", 3])
    y, flat = g.Neg(x), g.Reshape(x, np.array([-1]))
    for last, phrase in (([flat], "positions"), (["z"], "no such output"), (y, "must be a list")):
        with refused(phrase):
            g.plan(y, flat, last=last)
    with g.compile(y, last=[y], dims={"length": (0, None)}) as model, refused("--last", "[0, 3]"):
        model.run({x: g.normal(0, 3)})
