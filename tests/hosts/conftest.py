from pathlib import Path

import pytest

from tests.support import handmade


@pytest.fixture(scope="session")
def scaler(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A build of `handmade.scaler`, not to be changed. Its path needs quoting everywhere."""
    return handmade.build(handmade.scaler(), tmp_path_factory.mktemp("build") / "naïve build")


@pytest.fixture(scope="session")
def threaded(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return handmade.build(handmade.scaler(), tmp_path_factory.mktemp("threaded"), threads=True)


@pytest.fixture(scope="session")
def meeting(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return handmade.build(handmade.meeting(), tmp_path_factory.mktemp("meeting"), threads=True)
