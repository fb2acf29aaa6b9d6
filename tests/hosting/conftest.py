import pytest

from support.hosted import Hosts


@pytest.fixture
def hosts(world):
    return Hosts(world)
