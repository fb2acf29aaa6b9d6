"""The tables `ow_targets`, which describes each route, and `ow_served`, which says which processes have each."""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

from onceward.common.values import encode
from onceward.policy.step import Step
from onceward.store.tables.steps import STEPS
from onceward.store.tx import Tx

# A description is deleted this many seconds after a process last had its route. A step keeps its own words for it.
_KEEP_DESCRIPTION = 90 * 86400

_SERVED = "SELECT 1 FROM ow_served AS served WHERE served.route = ow_steps_v2.route"
_WAITS_UNSERVED = (
    "due IS NOT NULL AND task IN ('send', 'look') AND owner IS NULL "
    f"AND NOT EXISTS ({_SERVED} AND (ow_steps_v2.launch IS NULL OR served.launch = ow_steps_v2.launch))"
)


class Description(NamedTuple):
    route: str
    namespace: str
    server: str
    tenant: str | None
    """None for a connection that all tenants share."""
    words: str
    checksums: Mapping[str, str]
    namespace_is_derived: int
    """Whether the proxy chose the namespace itself, because its configuration has no `namespace`."""


class Served(NamedTuple):
    """A route that a process has."""

    process: str
    route: str
    launch: str | None
    is_up: int
    problem: str | None = None
    """Why it is not up, in words that are fit to show."""
    tools: str = "[]"
    """The names of the server's tools, as JSON."""


def register(tx: Tx, served: Collection[Served], descriptions: Collection[Description]) -> None:
    """Replace the list of this process's routes."""
    forget_process(tx, tx.process)
    for row in served:
        tx.execute("INSERT INTO ow_served VALUES (?,?,?,?,?,?)", row)
    for *fields, checksums, is_derived in descriptions:
        tx.execute(
            "INSERT INTO ow_targets VALUES (?,?,?,?,?,?,?,?) ON CONFLICT (route) DO UPDATE SET "
            "namespace_is_derived = excluded.namespace_is_derived, seen = excluded.seen",
            (*fields, encode(checksums), is_derived, tx.now),
        )
    unused = "route NOT IN (SELECT route FROM ow_served)"
    tx.execute(f"DELETE FROM ow_targets WHERE seen < ? AND {unused}", (tx.now - _KEEP_DESCRIPTION,))


def forget_process(tx: Tx, process: str) -> None:
    tx.execute(
        "UPDATE ow_targets SET seen = ? WHERE route IN (SELECT route FROM ow_served WHERE process = ?)",
        (tx.now, process),
    )
    tx.execute("DELETE FROM ow_served WHERE process = ?", (process,))


def served_by_this_process(tx: Tx) -> set[Served]:
    return {Served(*row) for row in tx.execute("SELECT * FROM ow_served WHERE process = ?", (tx.process,)).fetchall()}


def serving(tx: Tx, route: str) -> list[Served]:
    return [Served(*row) for row in tx.execute("SELECT * FROM ow_served WHERE route = ?", (route,)).fetchall()]


class Connection(NamedTuple):
    """One process's connection to a server."""

    server: str
    route: str
    tenant: str | None
    is_up: int
    problem: str | None


def connections(tx: Tx) -> list[Connection]:
    query = (
        "SELECT server, route, tenant, is_up, problem FROM ow_served JOIN ow_targets USING (route) "
        "ORDER BY route, process"
    )
    return [Connection(*row) for row in tx.execute(query).fetchall()]


def listed_tools(tx: Tx) -> dict[str, set[str]]:
    """Return the names of the tools that running proxies have, by route."""
    names: dict[str, set[str]] = {}
    for route, tools in tx.execute("SELECT DISTINCT route, tools FROM ow_served").fetchall():
        names.setdefault(route, set()).update(json.loads(tools))
    return names


def description(tx: Tx, route: str | None) -> Description | None:
    query = f"SELECT {', '.join(Description._fields)} FROM ow_targets WHERE route = ?"
    row = tx.execute(query, (route,)).fetchone()
    if row is None:
        return None
    *fields, checksums, is_derived = row
    return Description._make((*fields, json.loads(checksums), is_derived))


def routes_by_namespace(tx: Tx, server: str) -> dict[str, list[str]]:
    """Return the routes that proxies have or lately had to a server of this name."""
    routes: dict[str, list[str]] = {}
    query = "SELECT namespace, route FROM ow_targets WHERE server = ? ORDER BY namespace"
    for namespace, route in tx.execute(query, (server,)).fetchall():
        routes.setdefault(namespace, []).append(route)
    return routes


def default_namespace(tx: Tx, server: str) -> str:
    """Return the namespace of an enqueued call that names none.

    That is the server's name, as in a ledger that `store` names. But an application cannot know a namespace that a
    proxy made from a path, so that one is taken if no other has such a server.
    """
    query = "SELECT DISTINCT namespace, namespace_is_derived FROM ow_targets WHERE server = ?"
    found = tx.execute(query, (server,)).fetchall()
    if len(found) == 1:
        namespace, is_derived = found[0]
        return str(namespace) if is_derived else server
    return server


def running_routes_for(tx: Tx, step: Step) -> list[str]:
    """Return the routes that running proxies would give to the step's call if it were made now."""
    query = (
        "SELECT route FROM ow_targets WHERE route IN (SELECT route FROM ow_served) "
        "AND namespace = ? AND server = ? AND (tenant IS NULL OR tenant = ?) ORDER BY route"
    )
    return [route for (route,) in tx.execute(query, (step.namespace, step.server, step.tenant)).fetchall()]


def one_of_each_unserved(tx: Tx) -> list[Step]:
    """Of the steps whose task no running proxy can do, return one from each group that is in the same position."""
    position = "route, launch, tenant, offered_route, escalated"
    groups = f"SELECT MIN(seq) FROM ow_steps_v2 WHERE {_WAITS_UNSERVED} GROUP BY {position}"
    return STEPS.select(tx, f"WHERE seq IN ({groups})")


def unserved_like(tx: Tx, step: Step, limit: int) -> list[Step]:
    """Return steps from the group that `one_of_each_unserved` gave this one for."""
    clause = (
        f"WHERE {_WAITS_UNSERVED} AND route = ? AND COALESCE(launch, '') = ? AND tenant = ? "
        f"AND COALESCE(offered_route, '') = ? AND escalated = ? LIMIT {limit}"
    )
    return STEPS.select(
        tx, clause, step.route, step.launch or "", step.tenant, step.offered_route or "", step.escalated
    )
