"""`--state` and `--last` in `inspect` and `run`."""

import json

import numpy as np
import onnx
import pytest

from onnc_wasm import inspection
from tests.support import released, stepping
from tests.support.commands import fail, succeed
from tests.support.graphs import assert_close
from tests.support.stepping import EXPORTED, Attender

LLAMA = EXPORTED / "llama_genai.onnx"
FLAGS = ["--state", "present.*=past_key_values.*", "--last", "logits"]


@pytest.mark.parametrize("dims", [{}, {"batch": (1, 2), "new": (1, 9), "past": (0, 4000)}])
def test_inspect_counts_the_state_at_its_size(dims):
    layer = Attender()
    short, long = (
        inspection.inspect(
            layer.model, state=layer.ties, dims=dims, at={"batch": 2, "new": 1, "past": past}
        )
        for past in (1000, 3000)
    )
    assert (long.state, long.problems, long.at["past"]) == (layer.ties, (), 3000)
    # Two products, for 2 samples of 2 heads of 8 values.
    products = 2 * 2 * (2 * 2 * 2000 * 8)
    assert products <= long.plan.flops - short.plan.flops < 2 * products
    if not dims:
        cache = 4 * 2 * 2 * 2000 * 8
        assert cache <= long.plan.arena_bytes - short.plan.arena_bytes < 1.5 * cache


def test_inspect_shows_what_a_build_would_take_and_give():
    sections = dict(
        part.split("\n", 1) for part in succeed("inspect", LLAMA, *FLAGS).split("\n\n")[1:]
    )
    assert "past_key_values" not in sections["Inputs"] and "present" not in sections["Outputs"]
    assert "[batch_size, 1, 96]" in sections["Outputs"]
    assert "[batch_size, 2, past_sequence_length, 16]  from present.1.key" in sections["State"]
    report = json.loads(succeed("inspect", LLAMA, "--state", "absent=input_ids", "--json"))
    assert "no output matches 'absent'" in report["problems"][0]


def test_run_starts_from_an_empty_cache(tmp_path):
    model = onnx.load(LLAMA)
    feeds = stepping.tokens(model, 0, 5)
    np.savez(inputs := tmp_path / "in.npz", **feeds)
    succeed("run", LLAMA, inputs, *FLAGS, "-o", tmp_path / "out.npz")
    expected = stepping.llama_by_hand(model).run(feeds)["logits"][:, -1:]
    assert_close(np.load(tmp_path / "out.npz").values(), [expected], 1e-4)
    assert "this one has been" in fail("run", released.build("fixed"), inputs, *FLAGS)
