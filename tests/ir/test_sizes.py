"""Size arithmetic against plain integers, at every value of its symbols."""

import itertools
import operator
import random

import pytest

from onnc_wasm.ir import sizes
from onnc_wasm.ir.sizes import Symbol

SYMBOLS = (Symbol("a", 0, 5), Symbol("b", 1, 7), Symbol("c", -2, 2))
POINTS = [
    dict(zip(SYMBOLS, point, strict=True))
    for point in itertools.product(*(range(s.low, s.high + 1) for s in SYMBOLS))
]
OPERATIONS = [
    *[(each, each) for each in (operator.add, operator.sub, operator.mul)],
    (sizes.minimum, min),
    (sizes.maximum, max),
    (lambda a, b: sizes.broadcast(a, b, ordered=True), lambda a, b: b if a == 1 else a),
]
DIVISIONS = [
    *[(each, each) for each in (operator.floordiv, operator.floordiv, operator.mod)],
    (sizes.ceil_div, lambda a, b: -(-a // b)),
]


def expression(rng, depth):
    """A size, and its value at each point."""
    if depth == 0 or rng.random() < 0.15:
        if rng.random() < 0.35:
            number = rng.randint(-4, 9)
            return number, [number] * len(POINTS)
        symbol = rng.choice(SYMBOLS)
        return symbol.size, [point[symbol] for point in POINTS]
    (left, lefts), (right, rights) = (expression(rng, depth - 1) for _ in range(2))
    choices = OPERATIONS + DIVISIONS * (min(rights) > 0)
    if isinstance(right, int) and right < 0:
        choices += DIVISIONS[:3]
    on_sizes, on_integers = rng.choice(choices)
    return on_sizes(left, right), list(map(on_integers, lefts, rights))


def values(size):
    return [sizes.evaluate(size, point) for point in POINTS]


@pytest.mark.parametrize("seed", range(3))
def test_values_and_bounds(seed):
    rng = random.Random(seed)
    for _ in range(100):
        size, expected = expression(rng, 3)
        assert values(size) == expected, size
        assert sizes.low(size) <= min(expected) and max(expected) <= sizes.high(size), size


def test_what_is_proved_of_two_sizes_holds_everywhere():
    rng, ordered, divided = random.Random(0), 0, 0
    for _ in range(300):
        (a, lefts), (b, rights) = expression(rng, 2), expression(rng, 1)
        if sizes.at_most(a, b):
            ordered += 1
            assert all(map(operator.le, lefts, rights)), (a, b)
        if b != 0:
            quotient, remainder = sizes.divide(a, b)
            assert values(quotient * b + remainder) == lefts, (a, b)
            assert sizes.exact_quotient(a * b, b) == a
            divided += sizes.exact_quotient(a, b) is not None
    assert ordered > 30 and divided > 10


def test_the_identities_that_shapes_rely_on_are_proved():
    a, b = SYMBOLS[0].size, SYMBOLS[1].size
    assert (a * b * 12) // (b * 4) == 3 * a
    assert ((b + 1) // 2 + 1) // 2 == (b + 3) // 4
    assert (2 * b + 1) // 2 == b and (6 * b) % 3 == 0
    assert sizes.at_most(a, a * b)
    assert sizes.clamp(2**62, 0, b) == b
    h = Symbol("h", 0, sizes.LARGEST).size
    padding = (7 - h % 7) % 7
    assert (sizes.low(padding), sizes.high(padding), (h + padding) % 7) == (0, 6, 0)
