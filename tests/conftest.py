import pytest


@pytest.fixture(params=["wasm", pytest.param("sanitized", marks=pytest.mark.slow)])
def sanitizing(request, monkeypatch):
    """Runs a test twice: as it is, and with its models run natively under the sanitizers."""
    if request.param == "sanitized":
        from onnc_wasm import compiler
        from tests.support import sanitized

        monkeypatch.setattr(compiler, "instantiate", sanitized.instantiate)
