import pytest

from support.rewards import lamp_episodes


@pytest.fixture(scope="session")
def lamps(tmp_path_factory):
    return lamp_episodes(tmp_path_factory.mktemp("lamps") / "data")
