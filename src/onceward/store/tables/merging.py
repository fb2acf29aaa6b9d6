"""The queries that copy one SQLite ledger into another that may be in use. Both must have this release's format."""

from pathlib import Path

from onceward.store.tables import erasures, meta, outbox
from onceward.store.tables.pruning import STEP_DETAILS
from onceward.store.tables.steps import MAY_HAVE_EFFECT, words
from onceward.store.tx import Tx

# The rows of these tables are copied as they are. Where both ledgers have a row, the target keeps its own.
PLAIN_TABLES = (
    "ow_budgets",
    "ow_clients",
    "ow_contracts",
    "ow_keeps",
    "ow_logins",
    "ow_outbox",
    "ow_pauses",
    "ow_processes",
    "ow_refusals",
    "ow_slots",
    "ow_targets",
    "ow_tokens",
)
# The tables of totals, each with the columns that are added up.
TOTALS = {"ow_tallies": ("amount", "retracted"), "ow_tool_totals": ("steps", "seconds")}


def copy_once(tx: Tx, source: Path, merge_id: str) -> int:
    """Copy the source into this ledger, unless that has been done, and return the number of steps copied.

    The source stays attached to the connection, so this can be called only once on each.
    """
    if meta.get(tx, f"merged {merge_id}"):
        return 0
    meta.put(tx, f"merged {merge_id}", str(source))
    tx.execute("ATTACH ? AS source", (str(source),))
    # The two share steps if a person has copied one file to make the other. Their totals must not be counted twice.
    shares_steps = tx.execute("SELECT 1 FROM source.ow_steps_v2 JOIN main.ow_steps_v2 USING (id)").fetchone()
    _number_steps(tx)
    _renumber_own_steps(tx)
    copied = _copy_steps(tx)
    _copy_runs(tx)
    for table in PLAIN_TABLES:
        names = ", ".join(_columns(tx, table, but="seq"))
        tx.execute(f"INSERT OR IGNORE INTO main.{table} ({names}) SELECT {names} FROM source.{table}")
    if not shares_steps:
        _add_totals(tx)
    # The copied rows may hold secrets that the first release kept.
    erasures.examine_all_again(tx)
    outbox.look_for_old_arguments(tx)
    return copied


def _number_steps(tx: Tx) -> None:
    """Choose a `seq` for each step that will be copied, above all those that are in use.

    The repeat rules take a higher `seq` for a later write. So the target's own steps in the same namespaces get new
    numbers too, all in the order in which they were made. A step that a process is busy with keeps its number,
    unless a copied step is the same write, and would then pass for the later of the two.
    """
    tx.execute("CREATE TEMP TABLE numbers (copied INTEGER, old INTEGER, new INTEGER, PRIMARY KEY (copied, old))")
    tx.execute(
        "WITH new_steps AS MATERIALIZED (SELECT seq, created, namespace, call_hash, identity "
        "FROM source.ow_steps_v2 WHERE id NOT IN (SELECT id FROM main.ow_steps_v2)) "
        "INSERT INTO numbers SELECT copied, seq, ? + ROW_NUMBER() OVER (ORDER BY created, copied, seq) FROM ("
        "SELECT 1 AS copied, seq, created FROM new_steps UNION ALL SELECT 0, seq, created FROM main.ow_steps_v2 "
        "WHERE namespace IN (SELECT namespace FROM new_steps) AND ((owner IS NULL AND waiters = '') "
        "OR call_hash IN (SELECT call_hash FROM new_steps) OR identity IN (SELECT identity FROM new_steps)))",
        (words.newest_seq(tx),),
    )


def _renumber_own_steps(tx: Tx) -> None:
    own = "(SELECT old FROM numbers WHERE copied = 0)"
    new_number = "(SELECT new FROM numbers WHERE copied = 0 AND old = {})"
    # The new version tells a process that has the step in memory to read it again.
    change = f"seq = {new_number.format('seq')}, version = version + 1"
    tx.execute(f"UPDATE main.ow_steps_v2 SET {change} WHERE seq IN {own}")
    for table in STEP_DETAILS:
        tx.execute(f"UPDATE main.{table} SET step = {new_number.format('step')} WHERE step IN {own}")
    # They are indexed again under their new numbers, as the copied steps are.
    for (seq,) in tx.execute(f"SELECT rowid FROM main.ow_words WHERE rowid IN {own}").fetchall():
        words.remove(tx, [seq])


def _copy_steps(tx: Tx) -> int:
    def copy(table: str, number: str, on_conflict: str = "DO NOTHING") -> int:
        names = ", ".join(_columns(tx, table, but=number))
        return tx.execute(
            f"INSERT INTO main.{table} ({number}, {names}) SELECT new, {names} FROM source.{table}, numbers "
            f"WHERE copied = 1 AND old = {number} ON CONFLICT {on_conflict}"
        ).rowcount

    copied = copy("ow_steps_v2", "seq")
    for table in STEP_DETAILS:
        if table != "ow_keys":
            copy(table, "step")
    # A key that both ledgers know goes to the step that may have had an effect.
    has_effect = f"EXISTS (SELECT 1 FROM main.ow_steps_v2 WHERE seq = {{}} AND {MAY_HAVE_EFFECT})"
    takes_key = f"{has_effect.format('excluded.step')} AND NOT {has_effect.format('ow_keys.step')}"
    copy("ow_keys", "step", f"DO UPDATE SET step = excluded.step WHERE {takes_key}")
    return copied


def _copy_runs(tx: Tx) -> None:
    """Only one run can have a submission's id. If the target has that run, the copied one goes without."""
    names = ", ".join(_columns(tx, "ow_runs", but="submission_id"))
    for submission in ("submission_id", "NULL"):
        tx.execute(
            f"INSERT OR IGNORE INTO main.ow_runs (submission_id, {names}) "
            f"SELECT {submission}, {names} FROM source.ow_runs"
        )


def _add_totals(tx: Tx) -> None:
    for table, amounts in TOTALS.items():
        sums = ", ".join(f"{name} = {name} + excluded.{name}" for name in amounts)
        # Without a WHERE, SQLite would take the ON for that of a join.
        tx.execute(f"INSERT INTO main.{table} SELECT * FROM source.{table} WHERE true ON CONFLICT DO UPDATE SET {sums}")


def _columns(tx: Tx, table: str, *, but: str) -> list[str]:
    rows = tx.execute("SELECT name FROM pragma_table_info(?, 'main') WHERE name != ?", (table, but)).fetchall()
    return [name for (name,) in rows]
