"""Views and `rebase` against numpy, with sizes that are fixed and sizes that vary."""

import math
import random

import numpy as np
import pytest

from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import INT64
from onnc_wasm.ir.rebase import rebase
from onnc_wasm.ir.sizes import Symbol
from onnc_wasm.ir.view import Misfit, View, merge_axes

N, M = Symbol("n", 1, 4), Symbol("m", 2, 6)
POINTS = ({N: 1, M: 2}, {N: 4, M: 6}, {N: 2, M: 3}, {N: 3, M: 2})
TRIALS = 400

with_and_without_symbols = pytest.mark.parametrize(
    "extents", [[1, 2, 3, 4, 6], [1, 2, 4, N.size, M.size, 2 * N.size]], ids=["fixed", "varying"]
)


def at(point, *extents):
    return [sizes.evaluate(extent, point) for extent in extents]


def places(view, point):
    """Where in its buffer each element lies."""
    offset, *strides = at(point, view.offset, *view.strides)
    indices = np.indices(at(point, *view.shape))
    return offset + np.tensordot(np.array(strides, int), indices, 1)


def fresh(rng, shape):
    return View.empty(INT64, shape, rng.sample(range(len(shape)), len(shape)))


def some_shape(rng, extents):
    return rng.choices(extents, k=rng.randint(1, 4))


def regrouped(rng, shape):
    """Another shape of the same size."""
    factors = []
    for extent in shape:
        half = sizes.exact_quotient(extent, 2)
        factors += rng.sample([2, half], 2) if half and rng.random() < 0.5 else [extent]
    result = [1]
    for factor in factors:
        result[-1:] = [result[-1] * factor] if rng.random() < 0.5 else [result[-1], factor]
    return result


def changed(rng, view):
    """Another view, and the same change as a function of an array and a point."""
    axis = rng.randrange(view.rank)
    extent, before = view.shape[axis], (slice(None),) * axis
    match rng.choice(["permute", "narrow", "flip", "pick", "expand", "reshape", "reshape"]):
        case "permute":
            order = rng.sample(range(view.rank), view.rank)
            return view.permute(order), lambda x, _: x.transpose(order)
        case "narrow":
            start, step = rng.randrange(max(sizes.low(extent), 1)), rng.randint(1, 2)
            narrowed = view.narrow(axis, start, sizes.ceil_div(extent - start, step), step)
            return narrowed, lambda x, _: x[*before, start::step]
        case "flip":
            return view.narrow(axis, extent - 1, extent, -1), lambda x, _: np.flip(x, axis)
        case "pick" if view.rank > 1:
            return view.pick(axis, extent - 1), lambda x, _: x[*before, -1]
        case "expand" if view.rank < 5:
            return view.expand((2, *view.shape)), lambda x, _: np.stack([x, x])
    shape = regrouped(rng, view.shape)
    if (reshaped := view.try_reshape(shape)) is None:
        return changed(rng, view)
    return reshaped, lambda x, point: x.reshape(at(point, *shape))


def some_view_of(rng, view):
    for _ in range(rng.randint(0, 3)):
        view, _ = changed(rng, view)
    return view


@with_and_without_symbols
def test_chains_of_views_see_what_numpy_sees(extents):
    rng = random.Random(0)
    for _ in range(TRIALS):
        view = some_view_of(rng, fresh(rng, some_shape(rng, extents)))
        result, change = changed(rng, view)
        (merged,) = merge_axes([result])
        for point in POINTS:
            seen = places(result, point)
            np.testing.assert_array_equal(seen, change(places(view, point), point), strict=True)
            np.testing.assert_array_equal(places(merged, point).ravel(), seen.ravel())
            if result.is_dense:
                assert (np.diff(seen.ravel()) == 1).all()
            if result.covers_buffer:
                assert sorted(seen.flat) == list(range(*at(point, view.buffer.size)))


def test_a_reshape_is_a_view_whenever_it_is_in_numpy():
    rng, refusals = random.Random(1), 0
    for _ in range(TRIALS):
        shape = some_shape(rng, [1, 2, 3, 4, 6])
        view = some_view_of(rng, View.of(np.arange(math.prod(shape)).reshape(shape)))
        np.testing.assert_array_equal(view.array, places(view, {}))
        wanted = regrouped(rng, view.shape)
        is_view = np.shares_memory(view.array.reshape(wanted), view.buffer.data)
        assert (view.try_reshape(wanted) is not None) == is_view
        refusals += not is_view
    assert refusals > 20


@with_and_without_symbols
def test_a_rebased_view_sees_the_values_at_their_new_places(extents):
    rng, carried = random.Random(2), 0
    for _ in range(2 * TRIALS):
        new = some_view_of(rng, fresh(rng, some_shape(rng, extents)))
        old = fresh(rng, new.shape)
        view = some_view_of(rng, rng.choice([old, old.permute(old.order)]))
        if (rebased := rebase(view, old, new)) is None:
            continue
        carried += 1
        assert rebased.buffer is new.buffer
        for point in POINTS:
            moved = np.empty(at(point, old.size), int)
            moved[places(old, point)] = places(new, point)
            np.testing.assert_array_equal(places(rebased, point), moved[places(view, point)])
    assert carried > TRIALS


@pytest.mark.parametrize(
    ("extent", "start", "count", "step"),
    [
        (3, 0, 5, 1),
        (3, 3, 1, 1),
        (3, -1, 2, 1),
        (5, 1, 3, 2),
        (5, 1, 3, -1),
        (N.size, 1, N.size, 1),
    ],
)
def test_a_view_refuses_to_be_narrowed_past_its_axis(extent, start, count, step):
    with pytest.raises(Misfit, match="do not fit"):
        View.empty(INT64, (2, extent)).narrow(1, start, count, step)


def test_a_view_is_neither_reshaped_nor_rebased_to_what_does_not_fit():
    assert View.empty(INT64, (0, 3)).try_reshape((2, 3)) is None
    whole, other = View.empty(INT64, (4, 3)), View.empty(INT64, (2, 3))
    assert rebase(whole.pick(0, 3), whole.narrow(0, 0, 2), other) is None
    assert rebase(whole.pick(0, 3), whole, other) is None
    assert rebase(other.pick(0, 1), whole, whole) is None
