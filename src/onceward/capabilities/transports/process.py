"""A configured server's process: the environment that it gets, why it cannot start, and when it has ended."""

import asyncio
import contextlib
import os
import sys
import threading
from pathlib import Path

from onceward.capabilities.transports import child
from onceward.capabilities.transports.interface import TransportError
from onceward.common.secret_files import SecretFileError, with_secrets
from onceward.policy.config.servers import ServerConfig

# The variables that a server inherits by default. This is the MCP SDK's list, repeated here so that servers can start
# while the SDK is still being imported.
INHERITED_VARIABLES = (
    "APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATH PATHEXT PROCESSOR_ARCHITECTURE PROGRAMDATA PROGRAMFILES "
    "PROGRAMFILES(X86) PROGRAMW6432 SYSTEMDRIVE SYSTEMROOT TEMP USERNAME USERPROFILE WINDIR"
    if sys.platform == "win32"
    else "HOME LOGNAME PATH SHELL TERM USER"
).split()


def environment(config: ServerConfig) -> dict[str, str]:
    if config.inherit_env:
        inherited = child.inherited_environment()
    else:
        inherited = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    return {**inherited, **config.env}


class ServerProcess:
    """A running server. It shares our standard error. The caller must close the descriptors `stdin` and `stdout`."""

    def __init__(self, config: ServerConfig) -> None:
        try:
            env = environment(config) | {name: with_secrets(value) for name, value in config.env.items()}
        except SecretFileError as error:
            raise TransportError(f"cannot start: {error}") from None
        if config.cwd and not Path(config.cwd).is_dir():
            raise TransportError(f"cannot start: its directory {config.cwd} does not exist", permanent=True)
        try:
            self._child = child.start(child.Command(config.command or "", config.args, env, config.cwd))
        except (OSError, ValueError) as error:
            cause = "was not found" if isinstance(error, FileNotFoundError) else f"cannot be run ({error})"
            raise TransportError(f"cannot start: the command `{config.command}` {cause}", permanent=True) from None
        self.stdin = self._child.stdin
        self.stdout = self._child.stdout
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        """The exit status, or the negative number of the signal that ended the process."""
        threading.Thread(target=self._wait_for_exit, daemon=True).start()

    def _wait_for_exit(self) -> None:
        status = self._child.process.wait()
        with contextlib.suppress(RuntimeError):  # The event loop has closed.
            self.exited.get_loop().call_soon_threadsafe(self.exited.set_result, status)

    async def stop(self) -> None:
        """Give the server time to exit, and then end whatever is left. Close its input first."""
        await asyncio.wait([self.exited], timeout=child.EXIT_GRACE)
        await self._child.tree.terminate()
