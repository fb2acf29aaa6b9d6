"""The queries on `ow_contracts`, which keeps each version of a contract that a step was handled by."""

from typing import TYPE_CHECKING

from onceward.policy.step import Step
from onceward.store.tx import Tx

if TYPE_CHECKING:
    from onceward.policy.config.resolved import ResolvedContract

# A version is the hash of its text, so one cache serves every ledger.
_by_version: dict[str, "ResolvedContract"] = {}


def of(tx: Tx, step: Step) -> "ResolvedContract":
    version = step.contract_version
    if version not in _by_version:
        from onceward.policy.config.stored import read_contract

        (body,) = tx.execute("SELECT body FROM ow_contracts WHERE version = ?", (version,)).fetchone()
        _by_version[version] = read_contract(body)
    return _by_version[version]


def save(tx: Tx, contract: "ResolvedContract") -> None:
    saved = tx.buffer(_SavedInBatch).versions
    if contract.version not in saved:
        tx.execute("INSERT INTO ow_contracts VALUES (?,?) ON CONFLICT DO NOTHING", (contract.version, contract.text))
        saved.add(contract.version)
        _by_version[contract.version] = contract


class _SavedInBatch:
    """The versions that this batch of transactions has saved already."""

    def __init__(self, tx: Tx) -> None:
        self.versions: set[str] = set()

    def flush(self) -> None:
        pass
