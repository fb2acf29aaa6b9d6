"""What a running proxy may change about its configuration, and how an attempt is reported."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from onceward.common.values import InputError
from onceward.policy.config.root import Config

log = logging.getLogger(__name__)

# These say which steps are ours, or name code that has been imported.
_FIXED = ("store", "namespace", "tenant", "principal", "hooks", "hook_timeout")


def check(running: Config, wanted: Config, *, has_servers: bool) -> None:
    for name in _FIXED:
        if getattr(running, name) != getattr(wanted, name):
            raise InputError(f"a change of `{name}` needs a restart")
    # A file that was cut short must not open the door.
    if running.auth and not wanted.auth:
        raise InputError("taking `auth` away needs a restart")
    if not has_servers:
        raise InputError("it has no `servers`")


async def attempt(
    reread: Callable[[], Config], reload: Callable[[Config], Awaitable[None]], started: asyncio.Event
) -> None:
    await started.wait()
    try:
        await reload(reread())
    except InputError as error:
        log.error("the configuration was not reloaded, and the old one stays: %s", error)
    else:
        log.info("reloaded the configuration")
