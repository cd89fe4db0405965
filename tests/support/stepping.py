"""Models with state, and onnxruntime with that state fed back by hand."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from onnc_wasm import compiler
from tests.support.graphs import Graph, assert_close

EXPORTED = Path(__file__).parents[1] / "models" / "exported"
CACHES = {"present.*": "past_key_values.*"}


class ByHand:
    """`state` has each tied input's first value, and `ties` the input for each output."""

    def __init__(self, model, ties, state):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self.ties, self.state = ties, dict(state)

    def run(self, feeds):
        names = [output.name for output in self._session.get_outputs()]
        results = dict(zip(names, self._session.run(None, feeds | self.state), strict=True))
        for output, name in self.ties.items():
            if (value := results.pop(output)).ndim < 2 or len(value):  # As transformers.js does.
                self.state[name] = value
        return results

    def truncate(self, length, names=None):
        self.state |= {name: self.state[name][:, :, :length] for name in names or self.state}

    def check(self, model, feeds, tolerance=1e-5):
        actual, expected = model.run(feeds), self.run(feeds)
        assert list(actual) == list(expected)
        assert_close(actual.values(), expected.values(), tolerance, noise=tolerance)


def compiled(model, **options):
    return compiler.instantiate(compiler.plan(model, **options))


def llama(name):
    return onnx.load(EXPORTED / f"llama_{name}.onnx")


def llama_by_hand(model, batch=1):
    """For the tiny exports and the real ones alike."""
    pasts = [value for value in model.graph.input if value.name.startswith("past_key_values.")]
    state = {}
    for value in pasts:
        _, heads, _, width = (axis.dim_value for axis in value.type.tensor_type.shape.dim)
        state[value.name] = np.zeros((batch, heads, 0, width or _head_size(model)), np.float32)
    return ByHand(
        model, {name.replace("past_key_values", "present"): name for name in state}, state
    )


def _head_size(model):
    cache = next(tensor for tensor in model.graph.initializer if "cos_cache" in tensor.name)
    return 2 * cache.dims[1]


def tokens(model, past, count, batch=1, seed=0):
    """What a decoder is fed for `count` seeded tokens after `past` others."""
    feeds = {
        "input_ids": np.random.default_rng([seed, past]).integers(0, 50, (batch, count)),
        "attention_mask": np.ones((batch, past + count), np.int64),
        "position_ids": np.tile(np.arange(past, past + count), (batch, 1)),
    }
    return {value.name: feeds[value.name] for value in model.graph.input if value.name in feeds}


class Attender:
    """One layer of attention over a cache, whose run fails late for a `pick` out of range."""

    def __init__(self):
        g = Graph()
        self.x = g.input(1, 2, 1, 8, declared=["batch", 2, "new", 8])
        self.pick = g.input(value=np.array([0]))
        self.past = g.input(1, 2, 0, 8, declared=["batch", 2, "past", 8])
        present = g.Concat(self.past, g.Tanh(self.x), axis=2)
        scores = g.MatMul(self.x, g.Transpose(present, perm=[0, 1, 3, 2]))
        self.y = g.Gather(g.MatMul(g.Softmax(scores), present), self.pick, axis=1)
        self.model, self.ties, self._g = g.model(self.y, present), {present: self.past}, g

    def feeds(self, count, batch=1, pick=1):
        return {self.x: self._g.normal(batch, 2, count, 8), self.pick: np.array([pick])}

    def by_hand(self, batch=1):
        return ByHand(self.model, self.ties, {self.past: np.zeros((batch, 2, 0, 8), np.float32)})
