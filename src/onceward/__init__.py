"""An MCP proxy that makes writes happen once, or records and shows the doubt.

These names are the Python API. Each is imported when it is first used, so that commands start quickly.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onceward.common.values import InputError
    from onceward.policy.callers import Caller
    from onceward.policy.config.root import Config
    from onceward.policy.hook_types import BudgetExhausted, Change, Refuse, RequireApproval, Span, ToolCall, Write
    from onceward.runtime.load_config import load_config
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
    "Config": "policy.config.root",
    "InputError": "common.values",
    "Proxy": "server.proxy",
    "enqueue": "store.enqueue",
    "load_config": "runtime.load_config",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'onceward' has no attribute {name!r}")
    return getattr(importlib.import_module(f"onceward.{_HOMES.get(name, 'policy.hook_types')}"), name)
