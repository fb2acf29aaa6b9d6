"""Telling whether other people get a client's file through git. A path on this machine would be wrong for them."""

import os
import subprocess
import sys
from pathlib import Path

from onceward.onboarding.client_files import ClientFile

_GIT_SECONDS = 10


def is_shared(file: ClientFile) -> bool:
    """Whether it is a project's file in a git repository, and git does not ignore it."""
    path = file.path.absolute()
    if file.project is None or not any(os.path.lexists(folder / ".git") for folder in path.parents):
        return False
    git = _find_git()
    if git is None:
        return True
    # A repository's own settings could otherwise have git start a program.
    command = [git, "-c", "core.fsmonitor=false", "-C", str(path.parent), "check-ignore", "--quiet", "--", path.name]
    try:
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return True
    # A file that is tracked does not count as ignored, whichever patterns match it.
    return answer.returncode != 0


def _find_git() -> str | None:
    """Look only in the absolute folders of PATH. Windows would first look in the project, where any file may lie."""
    name = "git.exe" if sys.platform == "win32" else "git"
    candidates = [Path(folder.strip('"'), name) for folder in os.get_exec_path()]
    return next((str(path) for path in candidates if path.is_absolute() and os.access(path, os.X_OK)), None)
