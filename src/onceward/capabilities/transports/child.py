"""Starting a child process, and ending it with all its descendants, on each platform.

This module imports little, so that `wrap` can start its server before the rest of the proxy has been loaded.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

# Seconds that a server gets to exit after the end of its input, and again after SIGTERM.
EXIT_GRACE = 2
_EXIT_CHECKS_PER_SECOND = 50


class Command(NamedTuple):
    program: str
    args: list[str]
    env: dict[str, str]
    cwd: str | None = None


def inherited_environment() -> dict[str, str]:
    """Return this process's variables, less those that are meant for the proxy."""
    return {name: value for name, value in os.environ.items() if not name.startswith("ONCEWARD_")}


if sys.platform == "win32":
    import win32api
    import win32con
    import win32job

    from onceward.capabilities.transports import windows_commands

    def _start(command: Command, stdin: int, stdout: int) -> subprocess.Popen[bytes]:
        """Start a server in a group of its own, so that a Ctrl-C for the proxy does not end it in mid-write."""
        line, env = windows_commands.prepare(command.program, command.args, command.env, command.cwd)
        own_group = subprocess.CREATE_NEW_PROCESS_GROUP
        return subprocess.Popen(line, stdin=stdin, stdout=stdout, env=env, cwd=command.cwd, creationflags=own_group)

    class _ProcessTree:
        """A process and its descendants, as a job. Windows ends the job when its handle closes, even if we crash."""

        def __init__(self, pid: int) -> None:
            self._job = win32job.CreateJobObject(None, "")
            kind = win32job.JobObjectExtendedLimitInformation
            limits = win32job.QueryInformationJobObject(self._job, kind)
            limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            win32job.SetInformationJobObject(self._job, kind, limits)
            with contextlib.suppress(win32api.error):  # The process has exited already.
                process = win32api.OpenProcess(win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE, False, pid)
                win32job.AssignProcessToJobObject(self._job, process)

        async def terminate(self) -> None:
            self._job.Close()

else:

    def _start(command: Command, stdin: int, stdout: int) -> subprocess.Popen[bytes]:
        words = [command.program, *command.args]
        return subprocess.Popen(
            words, stdin=stdin, stdout=stdout, env=command.env, cwd=command.cwd, start_new_session=True
        )

    class _ProcessTree:
        """A process and its descendants, as a process group.

        A watchdog shell ends the group if we are killed. It waits to read from a pipe, which closes when we die.
        """

        def __init__(self, pid: int) -> None:
            self._group = pid
            wait = f"sleep {EXIT_GRACE}"
            script = f"read _; {wait}; kill -s TERM -- -{pid} && {wait} && kill -s KILL -- -{pid}"
            self._watchdog = None
            with contextlib.suppress(FileNotFoundError):  # Some container images have no shell.
                self._watchdog = subprocess.Popen(
                    ["/bin/sh", "-c", script],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )

        async def terminate(self) -> None:
            # Signalling a group with no live process raises one of these errors, which ends the wait.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group, signal.SIGTERM)
                for _ in range(EXIT_GRACE * _EXIT_CHECKS_PER_SECOND):
                    await asyncio.sleep(1 / _EXIT_CHECKS_PER_SECOND)
                    os.killpg(self._group, 0)
                os.killpg(self._group, signal.SIGKILL)
            if self._watchdog:
                self._watchdog.kill()
                self._watchdog.communicate()


class Child:
    """A running process. It shares our standard error. Its user must close the descriptors `stdin` and `stdout`."""

    def __init__(self, command: Command) -> None:
        """Raises `OSError` or `ValueError` if the command cannot be run."""
        self.command = command
        child_stdin, self.stdin = os.pipe()
        self.stdout, child_stdout = os.pipe()
        try:
            self.process = _start(command, child_stdin, child_stdout)
        except (OSError, ValueError):
            self.close_pipes()
            raise
        finally:
            os.close(child_stdin)
            os.close(child_stdout)
        self.tree = _ProcessTree(self.process.pid)

    def close_pipes(self) -> None:
        os.close(self.stdin)
        os.close(self.stdout)


_started_early: list[Child] = []


@contextlib.contextmanager
def started_early(command: Command) -> Iterator[None]:
    """Start a server now, so that it loads while the proxy does. Within the block, `start` returns this process once.

    If the command cannot be run, `start` tries it again and reports why.
    """
    with contextlib.suppress(OSError, ValueError):
        _started_early.append(Child(command))
    try:
        yield
    finally:
        # An unused server sees the end of its input. If it ignores that, it is ended as after a crash of the proxy.
        while _started_early:
            _started_early.pop().close_pipes()


def start(command: Command) -> Child:
    """Return the process that was started early with this very command, or else start one."""
    for child in _started_early:
        if child.command == command:
            _started_early.remove(child)
            return child
    return Child(command)
