"""Checks that bad input ends in a clear refusal."""

import contextlib
import random
from collections.abc import Iterator

import pytest

import onnc_wasm


@contextlib.contextmanager
def refused(*phrases: object) -> Iterator[None]:
    """The block must raise an `onnc_wasm.Error` whose message holds every phrase."""
    with pytest.raises(onnc_wasm.Error) as caught:
        yield
    for phrase in phrases:
        assert str(phrase) in str(caught.value)


def mutations(data: bytes, count: int, seed: int = 0) -> Iterator[bytes]:
    """Damaged copies of a file: cut, grown, or with bytes changed, most often near its start."""
    rng = random.Random(seed)
    for _ in range(count):
        mutant = bytearray(data)
        at = min(rng.randrange(len(data)), rng.randrange(len(data)))
        match rng.randrange(4):
            case 0:
                del mutant[at:]
            case 1:
                mutant[at] ^= 1 << rng.randrange(8)
            case 2:
                mutant[at:at] = rng.randbytes(rng.randint(1, 8))
            case 3:
                extreme = rng.choice([0, 1, len(data), 2**31, 2**32, 2**63, 2**64 - 1])
                mutant[at - at % 8 : at - at % 8 + 8] = extreme.to_bytes(8, "little")
        yield bytes(mutant)
