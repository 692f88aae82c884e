import io
import sys

import pytest

from robotrl.config.settings import parse_named
from support.virtual_devices import (  # noqa: F401
    action_spec,
    gamepad_fixture,
    hidapi_fixture,
    terminal_fixture,
)


@pytest.fixture(autouse=True)
def no_terminal(monkeypatch):
    """Under `pytest -s` the operators would otherwise read the developer's own keys."""
    monkeypatch.setattr(sys, "stdin", io.StringIO())


@pytest.fixture
def open_operator():
    """List this after the devices' fixtures, so that operators close first."""
    opened = []

    def open_operator(name, spec=None, **settings):
        opened.append(parse_named("teleop", {"name": name, **settings}, "teleop").open(spec or action_spec()))
        return opened[-1]

    yield open_operator
    for operator in opened:
        operator.close()
