import functools

import pytest


@pytest.fixture(params=["wasm", pytest.param("sanitized", marks=pytest.mark.slow)])
def sanitizing(request, monkeypatch):
    """Runs a test twice: as it is, and with its models run natively under the sanitizers."""
    if request.param == "sanitized":
        _sanitize(monkeypatch)


@pytest.fixture(
    params=[
        "wasm",
        *(pytest.param(way, marks=pytest.mark.slow) for way in ("sanitized", "256-bit")),
    ]
)
def lanes(request, monkeypatch):
    """Runs a test as `sanitizing` does, and then under the sanitizers with the widths of avx512."""
    from onnc_wasm import compiler
    from onnc_wasm.artifact.variants import WASM, Target

    target = Target(vector_bits=256, wide_bits=512) if request.param == "256-bit" else WASM
    monkeypatch.setattr(compiler, "plan", functools.partial(compiler.plan, target=target))
    if request.param != "wasm":
        _sanitize(monkeypatch)
    return target.lanes


def _sanitize(monkeypatch):
    from onnc_wasm import compiler
    from tests.support import sanitized

    monkeypatch.setattr(compiler, "instantiate", sanitized.instantiate)
