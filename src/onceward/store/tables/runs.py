"""The queries on `ow_runs`, which has a row for each run and for each branch below one."""

from collections.abc import Iterator
from contextlib import contextmanager

from onceward.policy.runs import Run
from onceward.policy.step import Step
from onceward.store.tables.table import Table
from onceward.store.tx import Tx

RUNS = Table("ow_runs", Run)


def get(tx: Tx, run_id: str | None) -> Run | None:
    return RUNS.first(tx, "WHERE id = ?", run_id)


def insert(tx: Tx, run: Run) -> None:
    tx.execute(*RUNS.insertion(run))


@contextmanager
def editing(tx: Tx, run: Run) -> Iterator[None]:
    """Save what the `with` block changes in a run."""
    before = RUNS.row(run)
    yield
    run.version += 1
    RUNS.update(tx, before, run)


def lineage(tx: Tx, run_id: str | None) -> list[Run]:
    """Return a run or branch and then each one above it, so that the last is the root."""
    found: list[Run] = []
    while run_id and (run := get(tx, run_id)):
        found.append(run)
        run_id = run.parent
    return found


def of_submission(tx: Tx, realm: str, tenant: str, submission_id: str) -> Run | None:
    return RUNS.first(tx, "WHERE realm = ? AND tenant = ? AND submission_id = ?", realm, tenant, submission_id)


def live_branches(tx: Tx, realm: str, tenant: str) -> list[Run]:
    """Return the branches of all of a tenant's runs that have not stopped."""
    return RUNS.select(tx, "WHERE realm = ? AND tenant = ? AND stopped IS NULL AND parent IS NOT NULL", realm, tenant)


def live_children(tx: Tx, run: Run) -> list[Run]:
    return RUNS.select(tx, "WHERE root = ? AND parent = ? AND stopped IS NULL", run.root, run.id)


def live_launched_by(tx: Tx, step: Step) -> list[Run]:
    return RUNS.select(tx, "WHERE root = ? AND step = ? AND stopped IS NULL", step.root, step.id)


def tenants_with_live_branches(tx: Tx) -> list[tuple[str, str]]:
    """Return pairs of a realm and a tenant."""
    query = "SELECT DISTINCT realm, tenant FROM ow_runs WHERE stopped IS NULL AND parent IS NOT NULL"
    return tx.execute(query).fetchall()


def ids_with_max_duration(tx: Tx) -> list[str]:
    """Return the live runs that can run out of time. Others that nobody finishes stay until they are pruned."""
    query = "SELECT id FROM ow_runs WHERE stopped IS NULL AND parent IS NULL AND limits NOT LIKE ?"
    return [run_id for (run_id,) in tx.execute(query, ('%"max_duration":null%',)).fetchall()]
