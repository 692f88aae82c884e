import contextlib

import pytest

from support.ros2 import Network


@pytest.fixture
def network(tmp_path):
    with contextlib.closing(Network(tmp_path)) as network:
        yield network


@pytest.fixture
def peer(network):
    return network.peer()
