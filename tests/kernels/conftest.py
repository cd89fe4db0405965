import pytest

from onnc_wasm.kernels import policy


@pytest.fixture(autouse=True)
def _on_every_target(lanes):
    """Asking for the fixture is what runs each test in all its ways."""


@pytest.fixture(autouse=True)
def _every_call_in_parallel(monkeypatch):
    """Small shapes then meet the division between threads too, with its empty tasks."""
    monkeypatch.setattr(policy, "MIN_PARALLEL_FLOPS", 0)
    monkeypatch.setattr(policy, "MIN_PARALLEL_ELEMENTS", 0)
