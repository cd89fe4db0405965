"""Open builds in every host, with a model written by hand."""

import re

import numpy as np
import pytest

import onnc_wasm
from onnc_wasm import Error
from tests.support import handmade
from tests.support.handmade import assert_same, repeater_case

# Rows, times and the offsets' rows: growing in `prepare`, growing in `run`, shrinking, and empty.
SIZES = [(3, 2, 1), (9000, 1, 9000), (700, 90, 1), (700, 2, 1), (0, 4, 0), (5, 0, 5), (1, 1, 1)]
HOSTS = [("wasm", 1), ("wasm", 3), ("wasi", 1), ("native", 1)]


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    return {
        target: handmade.build(
            handmade.repeater(), tmp_path_factory.mktemp(target), target=target, threads=threads
        )
        for target, threads in (("wasm", True), ("wasi", False), ("native", False))
    }


def check(model, *sizes):
    inputs, expected = repeater_case(*sizes)
    assert_same(model.run(inputs), expected)


@pytest.mark.parametrize(("target", "threads"), HOSTS)
def test_one_model_runs_at_every_size(builds, target, threads):
    with onnc_wasm.load(builds[target], threads) as model:
        assert (model.manifest, model.threads) == (handmade.repeater().manifest, threads)
        assert model.manifest.format == 2
        for sizes in SIZES:
            check(model, *sizes)


@pytest.mark.parametrize(("target", "threads"), HOSTS)
def test_a_failure_says_why_and_the_next_run_works(builds, target, threads):
    inputs, _ = repeater_case(3, 2)
    failures = {
        "fit together: «add» is 100% sure: 3 rows against 2$": {"offsets": inputs["x"][:2]},
        "cannot repeat -2147483648 times$": {"times": np.int32(-(2**31))},
        r"^out of memory: the run needs at least 1920\d{8} bytes, .* 4 GiB$": {"times": 10**9},
    }
    with onnc_wasm.load(builds[target], threads) as model:
        for message, change in failures.items():
            for _ in range(2):
                with pytest.raises(Error, match=message):
                    model.run(inputs | change)
            check(model, 3, 2)


@pytest.mark.parametrize(("target", "threads"), HOSTS)
@pytest.mark.parametrize("sizes", [(100_000, 0), (1000, 100)], ids=["prepare", "run"])
def test_a_run_that_passes_the_cap_says_what_would_do(builds, target, threads, sizes):
    with onnc_wasm.load(builds[target], threads, max_memory=5_000_000) as model:
        with pytest.raises(Error, match=r"out of memory: .* the cap is 5000000$") as caught:
            check(model, *sizes)
        check(model, 3, 2)
    needed = int(re.search(r"at least (\d+)", str(caught.value))[1])
    with onnc_wasm.load(builds[target], threads, max_memory=needed) as model:
        check(model, *sizes)


def test_a_cap_below_what_a_build_starts_with_is_refused_at_once(builds, scaler):
    for folder in (builds["wasm"], builds["native"], scaler):
        with pytest.raises(Error, match=r"the model needs at least \d+ bytes, and the cap is 9$"):
            onnc_wasm.load(folder, max_memory=9)
    for cap in (0, -1, 1e9, "1G"):
        with pytest.raises(Error, match="max_memory must be a positive integer"):
            onnc_wasm.load(scaler, max_memory=cap)
    for cap in (3 << 30, 1 << 70):
        with onnc_wasm.load(builds["wasm"], max_memory=cap) as model:
            check(model, 700, 90)
