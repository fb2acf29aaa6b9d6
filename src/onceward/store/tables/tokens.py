"""The bearer tokens that `onceward token` makes. Only their hashes are kept."""

import json
from dataclasses import dataclass

from onceward.common.values import Json, encode
from onceward.policy.callers import Caller
from onceward.policy.config.auth import Credential
from onceward.store.tables.table import Table
from onceward.store.tx import Tx

PREFIX = "owt_"


@dataclass(slots=True)
class StoredToken:
    id: str
    hash: str
    tenant: str
    principal: str
    roles: str
    operator: int
    created: float
    expires: float | None = None
    revoked: float | None = None

    def status(self, now: float) -> str:
        if self.revoked is not None:
            return "revoked"
        return "expired" if self.expires is not None and self.expires <= now else "active"

    def record(self, now: float) -> Json:
        who = {"tenant": self.tenant, "principal": self.principal, "roles": json.loads(self.roles)}
        times = {"created": self.created, "expires": self.expires, "revoked": self.revoked}
        return {"id": self.id, **who, "operator": bool(self.operator), "status": self.status(now), **times}


_TOKENS = Table("ow_tokens", StoredToken)


def add(tx: Tx, token_id: str, hashed: str, caller: Caller, *, operator: bool, lifetime: float | None) -> StoredToken:
    roles, expires = encode(sorted(caller.roles)), None if lifetime is None else tx.now + lifetime
    token = StoredToken(token_id, hashed, caller.tenant, caller.principal, roles, int(operator), tx.now, expires)
    tx.execute(*_TOKENS.insertion(token))
    return token


def identify(tx: Tx, hashed: str) -> Credential | None:
    token = _TOKENS.first(tx, "WHERE hash = ?", hashed)
    if token is None or token.status(tx.now) != "active":
        return None
    return Credential(Caller(token.tenant, token.principal, frozenset(json.loads(token.roles))), bool(token.operator))


def records(tx: Tx, tenant: str | None) -> list[Json]:
    found = _TOKENS.select(tx, "ORDER BY created, id")
    return [token.record(tx.now) for token in found if tenant in (None, token.tenant)]


def revoke(tx: Tx, token_id: str, hashed: str) -> StoredToken | None:
    """By its id, or by the token itself, which is all that the finder of a leaked one has."""
    if token := _TOKENS.first(tx, "WHERE id = ? OR hash = ?", token_id, hashed):
        tx.execute("UPDATE ow_tokens SET revoked = ? WHERE id = ? AND revoked IS NULL", (tx.now, token.id))
    return token
