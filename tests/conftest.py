import gc
import os

import pytest

from support import host
from support.postgres import Postgres, is_installed
from support.wire import WINDOWS
from support.world import World

DRIVERS = ("sqlite", "postgres")
# The tests in these folders run on both drivers. Others that use a ledger get SQLite, unless they ask for both.
ON_BOTH = {"runtime", "store"}


def pytest_configure(config):
    config.addinivalue_line("markers", "drivers(*names): the ledgers that a test runs on, of sqlite and postgres")
    config.addinivalue_line("markers", "windows_lacks(what): skip on Windows, which lacks something that a test needs")


def pytest_collection_modifyitems(items):
    for item in items:
        if WINDOWS and (marker := item.get_closest_marker("windows_lacks")):
            item.add_marker(pytest.mark.skip(reason=f"Windows has no {marker.args[0]}"))


def pytest_collection_finish():
    # Thousands of collected tests live as long as the process, and each garbage collection would examine them again.
    gc.freeze()


def pytest_generate_tests(metafunc):
    if "driver" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("drivers")
        if marker or metafunc.definition.path.parent.name in ON_BOTH:
            metafunc.parametrize("driver", marker.args if marker else DRIVERS)


@pytest.fixture(scope="session", autouse=True)
def quiet_desktop(tmp_path_factory):
    """Keep the proxies' notifications off the screen of whoever runs the tests."""
    folder = tmp_path_factory.mktemp("desktop")
    for name in ("notify-send", "osascript"):
        (folder / name).write_text("#!/bin/sh\n")
        (folder / name).chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres():
    if not host.call(is_installed):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("Postgres is not installed: there is no initdb in /usr/lib/postgresql/*/bin or on PATH")
    with Postgres() as server:
        yield server


@pytest.fixture
def driver():
    return "sqlite"


@pytest.fixture
def lease():
    """On Postgres, in seconds. Only a test that waits for one to run out should shorten it."""
    return 60


@pytest.fixture
def ledger(request, driver, lease, tmp_path):
    """Where the store is."""
    return request.getfixturevalue("postgres").ledger(lease) if driver == "postgres" else str(tmp_path / "ledger.db")


@pytest.fixture
async def world(tmp_path, ledger):
    made = World(tmp_path, ledger)
    yield made
    await made.close()
