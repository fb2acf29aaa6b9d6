"""A server's process: what it is given, and how it and its descendants end.

The link to a server that runs as our child.
"""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from onceward.capabilities.transports.interface import WITHHELD, Receiver, TransportError
from onceward.common.values import Json
from onceward.policy.config.servers import ServerConfig
from onceward.policy.replies import NeverSent
from onceward.protocol.jsonrpc import RequestId
from onceward.protocol.pipes import Reader, Writer

# The SDK's list. It is repeated here so that servers can start while the SDK is still being imported.
ALLOWED = (
    "APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATH PATHEXT PROCESSOR_ARCHITECTURE PROGRAMDATA PROGRAMFILES "
    "PROGRAMFILES(X86) PROGRAMW6432 SYSTEMDRIVE SYSTEMROOT TEMP USERNAME USERPROFILE WINDIR"
    if sys.platform == "win32"
    else "HOME LOGNAME PATH SHELL TERM USER"
).split()
# Seconds that a server gets after the end of its input, and again after SIGTERM.
_GRACE = 2


def environment(config: ServerConfig) -> dict[str, str]:
    if config.inherit_env:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("ONCEWARD_")}
    else:
        inherited = {name: os.environ[name] for name in ALLOWED if name in os.environ}
    return {**inherited, **config.env}


if sys.platform == "win32":
    import win32api
    import win32con
    import win32job

    class _Family:
        """A job, which Windows ends when its handle closes, even if we are killed."""

        def __init__(self, pid: int) -> None:
            self._job = win32job.CreateJobObject(None, "")
            kind = win32job.JobObjectExtendedLimitInformation
            limits = win32job.QueryInformationJobObject(self._job, kind)
            limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            win32job.SetInformationJobObject(self._job, kind, limits)
            with contextlib.suppress(win32api.error):  # It has exited already.
                process = win32api.OpenProcess(win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE, False, pid)
                win32job.AssignProcessToJobObject(self._job, process)

        async def end(self) -> None:
            self._job.Close()

else:

    class _Family:
        """A process group, and a shell that ends it if we are killed: the shell's input closes when we die."""

        def __init__(self, pid: int) -> None:
            self._group = pid
            script = f"read _; sleep {_GRACE}; kill -s TERM -- -{pid} && sleep {_GRACE} && kill -s KILL -- -{pid}"
            quiet = subprocess.DEVNULL
            self._watchdog = None
            with contextlib.suppress(FileNotFoundError):  # Some container images have no shell.
                self._watchdog = subprocess.Popen(
                    ["/bin/sh", "-c", script], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
                )

        async def end(self) -> None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group, signal.SIGTERM)
                for _ in range(_GRACE * 50):
                    await asyncio.sleep(0.02)
                    os.killpg(self._group, 0)
                os.killpg(self._group, signal.SIGKILL)
            if self._watchdog:
                self._watchdog.kill()
                self._watchdog.communicate()


class Process:
    """Its standard error is ours. The caller owns the descriptors `stdin` and `stdout`."""

    def __init__(self, config: ServerConfig) -> None:
        command, env = config.command or "", environment(config)
        if config.cwd and not Path(config.cwd).is_dir():
            raise TransportError(f"cannot start: its directory {config.cwd} does not exist", lasting=True)
        if sys.platform == "win32":
            # Finds npx.cmd for npx, which CreateProcess does not.
            command = shutil.which(command, path=env.get("PATH")) or command
        its_input, self.stdin = os.pipe()
        self.stdout, its_output = os.pipe()
        try:
            self._process = subprocess.Popen(
                [command, *config.args],
                stdin=its_input,
                stdout=its_output,
                env=env,
                cwd=config.cwd,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            os.close(self.stdin)
            os.close(self.stdout)
            cause = "was not found" if isinstance(error, FileNotFoundError) else f"cannot be run ({error})"
            raise TransportError(f"cannot start: the command `{command}` {cause}", lasting=True) from None
        finally:
            os.close(its_input)
            os.close(its_output)
        self._family = _Family(self._process.pid)
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        status = self._process.wait()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self.exited.get_loop().call_soon_threadsafe(self.exited.set_result, status)

    async def end(self) -> None:
        """Call this once its input is closed."""
        await asyncio.wait([self.exited], timeout=_GRACE)
        await self._family.end()


# Seconds from the first sign of a server's end to giving up: its last replies and its exit status are on their way.
_LAST_WORDS = 0.5


class StdioTransport:
    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._process: Process | None = None
        self._drained = False
        self._stranded: list[RequestId] = []
        """Requests that found the server gone, kept until we can say how it ended."""

    async def open(self, inbox: Receiver) -> None:
        self._inbox = inbox
        self._process = Process(self._config)
        self._writer = Writer(self._process.stdin, self._ending, self._unsent)
        self._reader = Reader(self._process.stdout, inbox.received, self._output_ended)
        self._process.exited.add_done_callback(lambda _: self._ending())

    def send(self, message: Json, may_send: Callable[[], bool] | None = None) -> None:
        self._writer.send(message, may_send)

    def _unsent(self, message: Json, withheld: bool) -> None:
        if "method" not in message or "id" not in message:
            return
        if withheld:
            self._inbox.failed(message["id"], NeverSent(WITHHELD))
        else:
            self._stranded.append(message["id"])

    def _output_ended(self) -> None:
        self._drained = True
        self._ending()

    def _ending(self) -> None:
        self._writer.close()
        if self._drained and self._process and self._process.exited.done():
            self._ended()
        else:
            asyncio.get_running_loop().call_later(_LAST_WORDS, self._ended)

    def _ended(self) -> None:
        reason = "closed its connection"
        if self._process and self._process.exited.done():
            status = self._process.exited.result()
            reason = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
        while self._stranded:
            self._inbox.failed(self._stranded.pop(), NeverSent(reason))
        self._inbox.closed(reason)

    async def close(self) -> None:
        if self._process:
            self._writer.close()
            await self._process.end()
            self._reader.close()
            self._ended()
