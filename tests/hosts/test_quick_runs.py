"""Which runs the main thread makes itself, where Ctrl-C has to wait for them."""

import math
import threading

import numpy as np
import pytest

import onnc_wasm
from onnc_wasm.host import model as hosting
from tests.support import released
from tests.support.graphs import Graph


def square(g, x, side):
    wide = g.Expand(x, np.array([side, side]) if isinstance(side, int) else side)
    return g.ReduceSum(g.MatMul(wide, g.Abs(wide)), keepdims=0)


def rows(g):
    return g.input(3, 4, declared=["n", "m"])


def flag(g):
    return g.input(value=True)


def repeated(g, trips, condition):
    return g.loop(trips, condition, [g.input(4)], lambda _, on, x: [g.Not(on), g.Sin(x)])


def slight_branch(g):
    x = g.input(4)
    return g.branch(flag(g), lambda: g.Sin(x), lambda: x)


def alike_branches(g):
    x = g.input(1)
    return g.branch(flag(g), lambda: square(g, x, 900), lambda: square(g, x, 1000))


def heavy_branch(g):
    x = g.input(1)
    return g.branch(flag(g), lambda: square(g, x, 2), lambda: square(g, x, 1000))


def branch_that_outgrows_the_other(g):
    x = g.input(3, 4, declared=["n", 4])
    products = lambda: g.ReduceSum(g.MatMul(x, g.Transpose(x)), keepdims=0)  # noqa: E731
    return g.branch(
        g.input(value=[[True]], declared=[1, "one"]), products, lambda: square(g, g.ReduceSum(x), 2)
    )


STEADY = [lambda g: g.Softmax(rows(g)), slight_branch, alike_branches]
UNSTEADY = [
    heavy_branch,
    branch_that_outgrows_the_other,
    lambda g: repeated(g, g.input(value=np.array(2)), None),
    lambda g: repeated(g, np.array(10**9), flag(g)),
    lambda g: square(g, g.input(1), g.input(value=np.array([2, 2]))),
    lambda g: g.NonZero(g.input(4)),
]


@pytest.mark.parametrize("make", STEADY + UNSTEADY)
def test_a_build_is_steady_unless_its_data_can_make_it_slow(make):
    g = Graph()
    assert g.plan(make(g)).is_steady == (make in STEADY)


@pytest.fixture
def is_direct(monkeypatch):
    """Runs a model, and tells whether that was on this thread. Every run counts as quick."""
    threads, run = [], hosting.Model._run
    monkeypatch.setattr(hosting, "_QUICK_SECONDS", math.inf)
    monkeypatch.setattr(
        hosting.Model, "_run", lambda *a: (threads.append(threading.current_thread()), run(*a))[1]
    )
    return lambda model, feeds: model.run(feeds) and threads[-1] is threading.main_thread()


@pytest.mark.parametrize("target", ["wasm", pytest.param("native", marks=pytest.mark.slow)])
def test_only_sizes_that_proved_quick_run_directly(is_direct, monkeypatch, target, tmp_path):
    g = Graph()
    x = rows(g)
    onnc_wasm.build(g.model(g.Neg(x)), tmp_path, target=target)
    with onnc_wasm.load(tmp_path) as model:

        def directly(*counts):
            return [is_direct(model, {x: g.normal(count, 2)}) for count in counts]

        assert directly(1, 1, 5, 1, 5) == [False, True, False, True, True]
        monkeypatch.setattr(hosting, "_QUICK_SECONDS", -1)
        assert directly(1, 1, 5) == [True, False, False]


def test_other_builds_never_do(is_direct):
    g = Graph()
    old = onnc_wasm.load(released.build("fixed")), released.inputs("fixed")
    for model, feeds in (old, (g.compile(g.NonZero(g.input(4))), g.feeds)):
        assert not any(is_direct(model, feeds) for _ in range(3))


@pytest.mark.parametrize("has_run", [False, True])
def test_ctrl_c_in_a_direct_run_leaves_the_state(is_direct, monkeypatch, has_run):
    g = Graph()
    step, count = g.input(value=np.float32([1])), g.input(1)
    more = g.Add(count, step)
    y = g.Neg(more)
    with g.compile(y, more, state={more: count}) as model:
        assert [is_direct(model, {step: [1]}) for _ in range(2)] == [False, True]
        status = model._instance.status

        def interrupted(function):
            if has_run:
                status(function)
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(model._instance, "status", interrupted)
            model.run({step: [100]})
        assert model.run({step: [1]})[y] == -3
