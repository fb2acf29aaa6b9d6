import pytest

from support.world import World


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def ledger(tmp_path):
    """Where the store is."""
    return str(tmp_path / "ledger.db")


@pytest.fixture
async def world(tmp_path, ledger):
    made = World(tmp_path, ledger)
    yield made
    await made.close()
