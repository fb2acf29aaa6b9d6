"""The queries on `ow_contracts`, which keeps each version of a contract that a step was handled by."""

from typing import TYPE_CHECKING, NamedTuple

from onceward.policy.config import stored_form
from onceward.policy.step import Step
from onceward.store.tx import Tx

if TYPE_CHECKING:
    from onceward.policy.config.resolved import ResolvedContract


class RedactionRules(NamedTuple):
    """The part of a contract that says what to hide when a step is shown."""

    redact: list[str]
    external_id: str | None


# A version is the hash of its text, so these caches serve every ledger. What cannot be read is never cached, since it
# may be repaired.
_contracts: dict[str, "ResolvedContract"] = {}
_redaction_rules: dict[str, RedactionRules] = {}


def of(tx: Tx, step: Step) -> "ResolvedContract":
    """Return the step's contract. If that cannot be read, return a cautious stand-in whose `unreadable` says why."""
    version = step.contract_version
    if version in _contracts:
        return _contracts[version]
    # This imports pydantic, which commands that only list steps do without.
    from onceward.policy.config.stored import read_contract

    contract = read_contract(_text(tx, version))
    if not contract.unreadable:
        _contracts[version] = contract
    return contract


def redaction_rules(tx: Tx, step: Step) -> RedactionRules:
    """Read just enough of the step's contract to show the step. Raises `Unreadable`."""
    version = step.contract_version
    if version not in _redaction_rules:
        stored = stored_form.parse(_text(tx, version))
        match stored:
            case {"form": 1, "contract": dict(settings)}:
                names, external_id = settings.get("redact", []), settings.get("external_id")
            case _:
                names, external_id = stored.get("redact"), stored.get("external_id")
        names_are_valid = isinstance(names, list) and all(isinstance(name, str) for name in names)
        if not names_are_valid or not isinstance(external_id, str | None):
            raise stored_form.Unreadable("is damaged")
        _redaction_rules[version] = RedactionRules(names, external_id)
    return _redaction_rules[version]


def is_from_first_release(tx: Tx, step: Step) -> bool:
    """Raises `Unreadable`."""
    return bool(stored_form.parse(_text(tx, step.contract_version))["form"] == 1)


def save(tx: Tx, contract: "ResolvedContract") -> None:
    saved = tx.buffer(_SavedInBatch).versions
    if contract.version in saved:
        return
    # The first time that a process uses a contract, it writes over the stored text. That repairs a damaged one, which
    # would otherwise make the new step unreadable too.
    on_conflict = "DO NOTHING" if contract.version in _contracts else "(version) DO UPDATE SET body = excluded.body"
    tx.execute(f"INSERT INTO ow_contracts VALUES (?,?) ON CONFLICT {on_conflict}", (contract.version, contract.text))
    saved.add(contract.version)
    _contracts[contract.version] = contract


def _text(tx: Tx, version: str) -> str | None:
    row = tx.execute("SELECT body FROM ow_contracts WHERE version = ?", (version,)).fetchone()
    return row[0] if row else None


class _SavedInBatch:
    """The versions that this batch of transactions has saved already."""

    def __init__(self, tx: Tx) -> None:
        self.versions: set[str] = set()

    def flush(self) -> None:
        pass
