"""What the parts of the runtime share."""

import asyncio
import base64
from dataclasses import dataclass, field
from random import Random
from typing import TYPE_CHECKING

from onceward.capabilities.catalog import Catalog
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.config.root import Config
from onceward.runtime.breaker import Breaker
from onceward.runtime.hooks import Hooks
from onceward.runtime.refusal_log import RefusalLog
from onceward.runtime.tasks import Background
from onceward.runtime.undated_tools import UndatedTools
from onceward.runtime.waiters import WaiterRegistry
from onceward.store.store import Store

if TYPE_CHECKING:
    from onceward.runtime.telemetry.spans import Telemetry

# Turns base64 into 32 digits and lower-case letters that are hard to confuse. Tokens made of these are safe in a label,
# a search box or a file name.
_ALPHABET = bytes.maketrans(
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", b"0123456789abcdefghjkmnpqrstvwxyz" * 2
)
KEY_LENGTH = 24
_KEY_PREFIX_LENGTH = 2
_KEYS_PER_PREFIX = 500


@dataclass(slots=True)
class Services:
    """One for each `Engine`. A reload replaces `config` and `catalog`, so read them from here each time."""

    config: Config
    store: Store
    catalog: Catalog
    hooks: Hooks
    random: Random
    """The source of all randomness, so that a simulation can seed it."""
    background: Background
    waiters: WaiterRegistry
    breaker: Breaker
    refusals: RefusalLog
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    """Every write needs it several times, and on Python 3.11 asking asyncio for it takes a system call."""
    telemetry: "Telemetry | None" = None
    undated_tools: UndatedTools = field(default_factory=UndatedTools)
    _keys_made: int = 0
    _key_prefix: str = ""

    def reply_within(self, contract: ResolvedContract) -> float:
        """For how many seconds a caller may be kept waiting while nothing is being sent for it."""
        return self.config.reply_within if contract.reply_within is None else contract.reply_within

    def step_key(self) -> str:
        """Make a random key for a new step.

        Keys that are made in a row share a short prefix. A step's id is the start of its key, so one commit of many
        steps then changes a few pages of the ledger's index, instead of one page for each step.
        """
        if self._keys_made % _KEYS_PER_PREFIX == 0:
            self._key_prefix = self.token(_KEY_PREFIX_LENGTH)
        self._keys_made += 1
        return self._key_prefix + self.token(KEY_LENGTH - _KEY_PREFIX_LENGTH)

    def token(self, length: int) -> str:
        """Make a random string of this length, with five random bits in each character."""
        encoded = base64.b64encode(self.random.randbytes(length))
        return encoded[:length].translate(_ALPHABET).decode()
