"""An MCP proxy that makes writes happen once, or records and shows the doubt.

These names are the Python API. Each is imported when it is first used, so that commands start quickly.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onceward.policy.callers import Caller
    from onceward.policy.config import Config
    from onceward.policy.hooks import BudgetExhausted, Change, Refuse, RequireApproval, Span, ToolCall, Write
    from onceward.policy.values import InputError
    from onceward.runtime.setup import load_config
    from onceward.server.proxy import Proxy
    from onceward.store.enqueue import enqueue

__all__ = [
    "BudgetExhausted",
    "Caller",
    "Change",
    "Config",
    "InputError",
    "Proxy",
    "Refuse",
    "RequireApproval",
    "Span",
    "ToolCall",
    "Write",
    "enqueue",
    "load_config",
]
_HOMES = {
    "Caller": "policy.callers",
    "Config": "policy.config",
    "InputError": "policy.values",
    "Proxy": "server.proxy",
    "enqueue": "store.enqueue",
    "load_config": "runtime.setup",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'onceward' has no attribute {name!r}")
    return getattr(importlib.import_module(f"onceward.{_HOMES.get(name, 'policy.hooks')}"), name)
