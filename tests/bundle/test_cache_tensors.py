"""Any cache that a session has returned, fed or read at any later time, is onnxruntime's."""

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.support.bundles import bundled, evaluate, play
from tests.support.graphs import assert_close, reference
from tests.support.stepping import EXPORTED, llama, llama_by_hand, tokens

# A cache, state that each run replaces, and a window that slides. A `pick` of 2 fails the run.
HYBRID = """
    <ir_version: 10, opset_import: ["" : 21]>
    hybrid (float[batch, new, 2] x, int64 pick, float[batch, past, 2] past_keys,
            float[batch, 2] past_sum, float[batch, seen, 2] past_window)
        => (float[batch] y, float[batch, total, 2] present_keys, float[batch, 2] present_sum,
            float[batch, recent, 2] present_window)
        <int64[1] one = {1}, int64[1] start = {-3}, int64[1] end = {1000000}> {
        present_keys = Concat <axis = 1> (past_keys, x)
        longer = Concat <axis = 1> (past_window, x)
        present_window = Slice (longer, start, end, one)
        largest = ReduceMax <keepdims = 0> (present_keys, one)
        lately = ReduceSum <keepdims = 0> (present_window, one)
        both = Add (largest, lately)
        present_sum = Add (past_sum, both)
        y = Gather <axis = 1> (present_sum, pick)
    }
"""


def check_conversations(bundle, model, start, draw, seeds, tolerance=1e-5, **flags):
    """Runs go on from the latest caches, from older ones, from changed ones, or start anew.

    `start(batch)` gives the first caches, and `draw(random, batch, past)` the other feeds.
    """
    names = [value.name for value in model.graph.output]
    runs, expected = [], []
    for seed in seeds:
        random, history = np.random.default_rng(seed), []
        for _ in range(25):
            way = random.choice(["latest", "older", "anew"], p=[0.65, 0.25, 0.1])
            if way == "anew" or not history:
                batch, past = int(random.integers(1, 3)), 0
                sent = start(batch)
                caches = dict(sent)
            else:
                batch, past, links = history[
                    -1 if way == "latest" else random.integers(len(history))
                ]
                sent = {name: dict(link) for name, link in links.items()}
                if random.random() < 0.2:
                    link = sent[random.choice(list(sent))]
                    link["how"] = random.choice(["copied", "negated"])
                    if link["how"] == "negated":
                        expected[link["run"]][link["output"]] *= -1
                caches = {name: expected[x["run"]][x["output"]] for name, x in sent.items()}
            feeds, count = draw(random, batch, past)
            runs.append(sent | feeds)
            if feeds.get("pick") == 2:
                expected.append(None)
                continue
            outputs = dict(zip(names, reference(model, caches | feeds), strict=True))
            links = {}
            for name in caches:
                output = "present" + name.removeprefix("past_key_values").removeprefix("past")
                links[name] = {"run": len(expected), "output": output}
                if not len(outputs[output]):  # A merged decoder's way to say "as before".
                    outputs[output], links[name] = caches[name].copy(), sent[name].copy()
                    links[name].pop("how", None)
            expected.append(outputs)
            history.append((batch, past + count, links))
    played = play(bundle, bundle / "models/model.onnx", runs, **flags)
    for actual, outputs in zip(played, expected, strict=True):
        if outputs is None:
            assert "index is out of range" in actual
        else:
            assert not isinstance(actual, str), actual
            assert list(actual) == names
            assert_close(actual.values(), outputs.values(), tolerance, noise=tolerance)


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    model = onnx.parser.parse_model(HYBRID)
    return bundled(tmp_path_factory.mktemp("hybrid"), says="3 caches as state", model=model)


@pytest.mark.parametrize("proxy", [False, True])
def test_caches_beside_state_that_is_replaced(hybrid, proxy):
    def start(batch):
        empty = np.zeros((batch, 0, 2), np.float32)
        return {"past_keys": empty, "past_sum": np.ones((batch, 2), "f"), "past_window": empty}

    def draw(random, batch, past):
        count = int(random.choice([1, 1, 1, 2, 90, 700]))
        pick = np.array(random.choice(3, p=[0.45, 0.45, 0.1]))
        return {"x": random.standard_normal((batch, count, 2), np.float32), "pick": pick}, count

    check_conversations(hybrid, onnx.parser.parse_model(HYBRID), start, draw, range(4), proxy=proxy)


# Counts the values that pass between a session and its model.
_COUNTING = """
    const { entries: [model] } = await import(new URL("runtime/entries.mjs", entry));
    const { load } = model, moved = [];
    const count = (parts = {}) => Object.values(parts).reduce((n, { data }) => n + data.length, 0);
    model.load = async (options) => {
      const loaded = await load(options), { step } = loaded;
      return Object.assign(loaded, { step(feeds, given) {
        const result = step(feeds, given);
        moved.push([count(given), count(result.state)]);
        return result;
      } });
    };
    const session = await ort.InferenceSession.create(path);
    const zeros = (...dims) => new ort.Tensor(new Float32Array(dims.reduce((a, b) => a * b)), dims);
"""


@pytest.mark.parametrize("cloned", [False, True])
def test_a_decoding_loop_copies_only_what_is_new(hybrid, cloned):
    script = """
        const empty = zeros(1, 0, 2);
        const pasts = { past_keys: empty, past_sum: zeros(1, 2), past_window: empty };
        const pick = new ort.Tensor("int64", [0]);
        for (let i = 0; i < 500; i++) {
          const outputs = await session.run({ x: zeros(1, 1, 2), pick, ...pasts });
          for (const name in pasts) {
            const present = outputs[name.replace("past", "present")];
            pasts[name] = cloned ? new ort.Tensor(present.data.slice(), present.dims) : present;
          }
        }
        const wrong = { x: zeros(1, 1, 2), pick, ...pasts, past_keys: zeros(1, 4, 3) };
        return [moved, await refusal(() => session.run(wrong))];
    """
    path = hybrid / "models/model.onnx"
    moved, refusal = evaluate(hybrid, _COUNTING + script, path=path, cloned=cloned)
    written, read = np.array(moved).T
    assert not written[1:].any()
    assert np.median(read) == 2 + 2 + 6 and read.mean() < 20
    assert '"past_keys" needs the shape [1,4,2], not [1,4,3]' in refusal


def test_a_clone_that_differs_in_any_one_value_is_copied_in(hybrid):
    script = """
        const empty = zeros(2, 0, 2), pick = new ort.Tensor("int64", [0]), found = [];
        for (let at = 0; at < 12; at++) {
          const pasts = { past_keys: empty, past_sum: zeros(2, 2), past_window: empty };
          for (let i = 0; i < 4; i++) {
            if (i === 3) pasts.past_keys.data[at] = 1;
            const outputs = await session.run({ x: zeros(2, 1, 2), pick, ...pasts });
            for (const name in pasts) pasts[name] = outputs[name.replace("past", "present")];
          }
          found.push([...pasts.past_sum.data]);
        }
        return found;
    """
    found = evaluate(hybrid, _COUNTING + script, path=hybrid / "models/model.onnx")
    np.testing.assert_array_equal(found, np.eye(12).reshape(12, 2, 3, 2).max(2).reshape(12, 4))


@pytest.mark.slow
@pytest.mark.parametrize("exporter", ["optimum", "genai"])
def test_language_models(exporter, tmp_path):
    model = llama(exporter)

    def draw(random, batch, past):
        # onnxruntime's fused attention takes several new tokens after a cache only for one sample.
        count = int(random.choice([1, 1, 5] if batch == 1 or not past else [1]))
        count = 70 if not past and random.random() < 0.3 else count
        return tokens(model, past, count, batch, seed=random.integers(99)), count

    bundle = bundled(tmp_path, says="4 caches as state", model=model)
    check_conversations(
        bundle, model, lambda n: llama_by_hand(model, n).state, draw, range(3), 1e-4
    )


@pytest.mark.slow
def test_a_merged_decoder(tmp_path):
    model = onnx.load(EXPORTED / "whisper_decoder.onnx")
    pasts = [value.name for value in model.graph.input if value.name.startswith("past")]

    def draw(random, batch, past):
        count = 1 if past else 3
        return {
            "input_ids": random.integers(0, 96, (batch, count)),
            "encoder_hidden_states": random.standard_normal((batch, 7, 16), np.float32),
            "use_cache_branch": np.array([past > 0]),
        }, count

    def start(batch):
        return dict.fromkeys(pasts, np.zeros((batch, 2, 0, 8), np.float32))

    check_conversations(
        bundled(tmp_path, says="4 caches as state", model=model), model, start, draw, range(4), 1e-4
    )
