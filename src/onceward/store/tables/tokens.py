"""The table `ow_tokens`: the bearer tokens that `onceward token` makes. Only their hashes are kept."""

import json

from msgspec import Struct

from onceward.common.values import Json, encode
from onceward.policy.callers import Caller
from onceward.policy.config.auth import Credential
from onceward.store.tables.table import Table
from onceward.store.tx import Tx

# Every token begins with this, which tells it apart from the other credentials that a caller may present.
PREFIX = "owt_"


class StoredToken(Struct):
    id: str
    """A name for the token that is safe to show."""
    hash: str
    tenant: str
    principal: str
    roles: str
    """A JSON list."""
    operator: int
    """1 if its holder may act as an operator, and otherwise 0."""
    created: float
    expires: float | None = None
    revoked: float | None = None
    metrics: int = 0
    """1 if it only reads the metrics page, and otherwise 0."""

    def status(self, now: float) -> str:
        if self.revoked is not None:
            return "revoked"
        return "expired" if self.expires is not None and self.expires <= now else "active"

    def record(self, now: float) -> Json:
        """The token as commands show it."""
        return {
            "id": self.id,
            "tenant": self.tenant,
            "principal": self.principal,
            "roles": json.loads(self.roles),
            "operator": bool(self.operator),
            "metrics": bool(self.metrics),
            "status": self.status(now),
            "created": self.created,
            "expires": self.expires,
            "revoked": self.revoked,
        }


_TOKENS = Table("ow_tokens", StoredToken)


def add(tx: Tx, token_id: str, hashed: str, credential: Credential, lifetime: float | None) -> StoredToken:
    caller = credential.caller
    token = StoredToken(
        id=token_id,
        hash=hashed,
        tenant=caller.tenant,
        principal=caller.principal,
        roles=encode(sorted(caller.roles)),
        operator=int(credential.operator),
        metrics=int(credential.metrics),
        created=tx.now,
        expires=None if lifetime is None else tx.now + lifetime,
    )
    tx.execute(*_TOKENS.insertion(token))
    return token


def identify(tx: Tx, hashed: str) -> Credential | None:
    """Whom the token with this hash stands for, or None if it is unknown, expired or revoked."""
    token = _TOKENS.first(tx, "WHERE hash = ?", hashed)
    if token is None or token.status(tx.now) != "active":
        return None
    caller = Caller(token.tenant, token.principal, frozenset(json.loads(token.roles)))
    return Credential(caller, bool(token.operator), bool(token.metrics))


def records(tx: Tx, tenant: str | None) -> list[Json]:
    """The tokens of one tenant, or of all, oldest first."""
    found = _TOKENS.select(tx, "ORDER BY created, id")
    return [token.record(tx.now) for token in found if tenant in (None, token.tenant)]


def revoke(tx: Tx, token_id: str, hashed: str) -> StoredToken | None:
    """Find a token by its id or its hash, and revoke it. Someone who finds a leaked token does not know its id."""
    if token := _TOKENS.first(tx, "WHERE id = ? OR hash = ?", token_id, hashed):
        tx.execute("UPDATE ow_tokens SET revoked = ? WHERE id = ? AND revoked IS NULL", (tx.now, token.id))
    return token
