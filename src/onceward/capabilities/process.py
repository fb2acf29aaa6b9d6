"""A server's process: what it is given, and how it and its descendants end."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

from onceward.capabilities.link import LinkError
from onceward.policy.servers import ServerConfig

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
            raise LinkError(f"cannot start: its directory {config.cwd} does not exist", lasting=True)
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
            raise LinkError(f"cannot start: the command `{command}` {cause}", lasting=True) from None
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
