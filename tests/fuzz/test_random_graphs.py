"""Random graphs against onnxruntime, with the optimising passes on and off.

For more than the few dozen here:

    python -m tests.fuzz.test_random_graphs --graphs 5000 --first-seed 1000
"""

import argparse
import copy

import numpy as np
import pytest
from onnx import helper

from onnc_wasm import compiler
from onnc_wasm.codegen.emit import emit
from tests.support import sanitized
from tests.support.graphs import reference, wrong_small_values
from tests.support.random_graphs import random_model

GRAPHS_PER_MODULE = 8
# A wrong rewrite is wrong by about the values' own size, and a deep graph's rounding by far less.
TOLERANCE = 5e-4
# What is left where values of up to about 100 cancel.
NOISE = 2e-5


def differences(seeds, is_open=False, settings=(True, False), **options):
    """A line for each graph and setting under which some output is not onnxruntime's."""
    case, found = random_model(seeds, is_open), {}
    corrected = copy.deepcopy(case.model)
    correct_max_pools(corrected.graph)
    expected = [reference(corrected, feeds) for feeds in case.feeds]
    for optimize in settings:
        program = compiler.plan(case.model, dims=case.dims, optimize=optimize, **options)
        with compiler.instantiate(program) as model:
            for feeds, wanted in zip(case.feeds, expected, strict=True):
                for (name, got), want in zip(model.run(feeds).items(), wanted, strict=True):
                    if not agree(got, want):
                        found[f"seed {case.seed_of[name]} differs with {optimize=}"] = None
    return list(found)


def correct_max_pools(graph):
    """onnxruntime's keeps or drops a NaN by its place, and can give the lowest float for -inf."""
    for index, node in reversed(list(enumerate(graph.node))):
        for attribute in node.attribute:
            correct_max_pools(attribute.g)
        if node.op_type != "MaxPool":
            continue
        x, y = node.input[0], node.output[0]
        lowest, infinity, is_nan, numbers, pooled, is_lowest = (f"{y}.{i}" for i in range(6))
        node.input[0], node.output[0] = numbers, pooled
        nodes = [
            helper.make_node("Constant", [], [lowest], value_float=np.finfo("f4").min),
            helper.make_node("Constant", [], [infinity], value_float=-np.inf),
            helper.make_node("IsNaN", [x], [is_nan]),
            helper.make_node("Where", [is_nan, infinity, x], [numbers]),
            graph.node.pop(index),
            helper.make_node("Equal", [pooled, lowest], [is_lowest]),
            helper.make_node("Where", [is_lowest, infinity, pooled], [y]),
        ]
        for each in reversed(nodes):
            graph.node.insert(index, each)


def agree(got, want):
    allowed = TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=1)
    is_close = got.shape == want.shape and np.allclose(got, want, 0, allowed, equal_nan=True)
    return is_close and not wrong_small_values(got, want, TOLERANCE, NOISE).any()


@pytest.mark.usefixtures("sanitizing")
@pytest.mark.parametrize("first", range(0, 32, GRAPHS_PER_MODULE))
def test_random_graphs_agree_with_onnxruntime(first):
    assert differences(range(first, first + GRAPHS_PER_MODULE)) == []


@pytest.mark.usefixtures("sanitizing")
@pytest.mark.parametrize("first", range(0, 16, GRAPHS_PER_MODULE))
def test_so_do_graphs_with_open_sizes(first):
    assert differences(range(first, first + GRAPHS_PER_MODULE), is_open=True) == []


def test_open_graphs_that_once_failed():
    """An empty axis in Reshape's shape and in Pad, and a Slice of an axis that data may cut."""
    assert differences([2125, 2151, 2307, 3633], is_open=True, settings=[True]) == []


def test_the_maximum_over_an_empty_axis_stays_infinite_through_a_max_pool():
    """The second makes NaN of it, which Winograd's method would spread over a tile."""
    assert differences([6387, 14693], is_open=True, settings=[True], winograd=False) == []


@pytest.mark.slow
def test_a_product_of_many_sums_is_not_multiplied_out_for_each_slice():
    """That would take 28 MB of C, and clang more memory than most machines have."""
    case = random_model([5936], True)
    assert len(emit(compiler.plan(case.model, dims=case.dims), "model").code) < 3 << 20


def failures(seeds, *how):
    """As `differences`, and a crash is pinned on its seed."""
    try:
        return differences(seeds, *how)
    except Exception as error:
        if len(seeds) == 1:
            return [f"seed {seeds[0]} raises {error!r}"]
        return [line for seed in seeds for line in failures([seed], *how)] or [
            f"{seeds}: {error!r}"
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--graphs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--open", action="store_true", help="with open sizes, and some from data")
    parser.add_argument("--sanitized", action="store_true", help="natively, under the sanitizers")
    parser.add_argument("--optimized-only", action="store_true", help="in half the time")
    options = parser.parse_args()
    settings = (True,) if options.optimized_only else (True, False)
    if options.sanitized:
        compiler.instantiate = sanitized.instantiate
    seeds, count = range(options.first_seed, options.first_seed + options.graphs), 0
    for start in range(0, len(seeds), GRAPHS_PER_MODULE):
        for line in failures(seeds[start : start + GRAPHS_PER_MODULE], options.open, settings):
            print(line, flush=True)
            count += 1
    print(f"{len(seeds)} graphs, {count} failure(s)")
    return int(count > 0)


if __name__ == "__main__":
    raise SystemExit(main())
