import pytest

from onnc_wasm.lower.kernels import nests, policy


@pytest.fixture(autouse=True)
def _also_under_the_sanitizers(sanitizing):
    """Asking for the fixture is what runs each test both ways."""


@pytest.fixture(autouse=True)
def _spread_every_call(monkeypatch):
    """Small shapes then meet the division between threads too, with its empty shares."""
    monkeypatch.setattr(policy, "SPREAD_FLOPS", 0)
    monkeypatch.setattr(policy, "SPREAD_ELEMENTS", 0)
    monkeypatch.setattr(nests, "SPREAD_ELEMENTS", 0)
