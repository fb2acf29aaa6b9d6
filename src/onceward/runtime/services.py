"""What the parts of the runtime share."""

import base64
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING

from onceward.capabilities.catalog import Catalog
from onceward.policy.config.root import Config
from onceward.runtime.background.tasks import Background
from onceward.runtime.hooks import Hooks
from onceward.runtime.write.breaker import Breaker
from onceward.runtime.write.waiters import Waiters
from onceward.store.store import Store

if TYPE_CHECKING:
    from onceward.runtime.telemetry.spans import Telemetry

# Lower case, digits and no look-alikes: safe in a label, a search box or a file name.
_ALPHABET = bytes.maketrans(
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", b"0123456789abcdefghjkmnpqrstvwxyz" * 2
)
KEY_LENGTH = 24
_STEM_LENGTH, _KEYS_OF_A_STEM = 2, 500


@dataclass(slots=True)
class Services:
    config: Config
    store: Store
    catalog: Catalog
    hooks: Hooks
    random: Random
    background: Background
    waiters: Waiters
    breaker: Breaker
    telemetry: "Telemetry | None" = None
    _keys: int = 0
    _stem: str = ""

    def step_key(self) -> str:
        """Keys made in a row begin alike, so that their ids change a few pages of the index, and not one each."""
        if self._keys % _KEYS_OF_A_STEM == 0:
            self._stem = self.token(_STEM_LENGTH)
        self._keys += 1
        return self._stem + self.token(KEY_LENGTH - _STEM_LENGTH)

    def token(self, length: int) -> str:
        """Five random bits for each character."""
        return base64.b64encode(self.random.randbytes(length))[:length].translate(_ALPHABET).decode()
