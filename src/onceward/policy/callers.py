"""Who is calling or deciding."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Caller:
    tenant: str
    principal: str
    roles: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Operator:
    """A person who approves, denies or resolves."""

    name: str
    via: str
    """`client`, `cli` or `console`."""
    tenant: str | None = None
    """None for whoever can open the store, who acts in every tenant."""
    roles: frozenset[str] | None = None
    """None for whoever can open the store, who holds every role."""

    def acts_in(self, tenant: str) -> bool:
        return self.tenant in (None, tenant)
