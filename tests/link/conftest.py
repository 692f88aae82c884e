import pytest

from robotrl.link.address import Address
from support.commands import free_address


@pytest.fixture
def address():
    return Address.parse(free_address())
