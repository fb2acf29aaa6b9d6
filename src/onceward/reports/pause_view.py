"""Pauses, as operators see them."""

import difflib
from typing import get_args

from onceward.common.values import Json, shown
from onceward.policy.config.patterns import matches
from onceward.store.tables import pauses
from onceward.store.tables.pauses import Pausable, Pause
from onceward.store.tables.steps import counts
from onceward.store.tx import Tx

KINDS: tuple[Pausable, ...] = get_args(Pausable)


def in_force(tx: Tx, tenant: str | None) -> list[Json]:
    """Describe the pauses that can hold up a tenant's writes, oldest first."""
    found = [pause for pause in pauses.current(tx) if tenant is None or _affects(pause, tenant)]
    found.sort(key=lambda pause: pause.at)
    return [pause._asdict() for pause in found]


def _affects(pause: Pause, tenant: str) -> bool:
    if pause.kind == "tenant" and pause.name != tenant:
        return False
    return pause.tenant in ("", tenant)


def warning_if_unmatched(tx: Tx, kind: Pausable, name: str, tenant: str | None) -> str | None:
    """Warn about a pause that matches no recent step. If its name is misspelt, the writes are still going out."""
    recent = counts.recent_names(tx, kind, tenant)
    for server, recent_name in recent:
        # Only a tool can be named by a glob, or together with its server.
        is_match = matches(name, server, recent_name) if kind == "tool" else name == recent_name
        if is_match:
            return None
    close = difflib.get_close_matches(name, [recent_name for _, recent_name in recent], n=1)
    hint = f" Did you mean {shown(close[0])}?" if close else ""
    return f"The pause is in force, but no recent step has the {kind} {shown(name, 80)}.{hint}"
