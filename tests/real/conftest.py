"""These tests need the servers that `tests/real/run` installs, and are left out without them."""

import os
import subprocess

import pytest
from real import services

collect_ignore_glob = [] if os.environ.get("ONCEWARD_REAL") else ["test_*.py"]


@pytest.fixture
def repo(tmp_path):
    """A git repository with one commit."""
    path = tmp_path / "repo"
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", path], check=True)
    services.git(path, "config", "user.name", "Tests")
    services.git(path, "config", "user.email", "tests@example.com")
    services.git(path, "commit", "--allow-empty", "--message=Start")
    return path


@pytest.fixture(scope="session")
def gitea(tmp_path_factory):
    with services.gitea(tmp_path_factory.mktemp("gitea")) as running:
        yield running


@pytest.fixture(scope="session")
def mailpit(tmp_path_factory):
    with services.mailpit(tmp_path_factory.mktemp("mailpit")) as running:
        yield running
