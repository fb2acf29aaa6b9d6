"""What a contract's `redact` fields hide of a step, wherever it is shown."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from onceward.common.values import Json
from onceward.policy.redaction import Redactor
from onceward.policy.step import FOLLOW_UP, Step
from onceward.store.tables import payloads, steps
from onceward.store.tx import Tx

# Any of these can be made from an argument or a result, or quote one.
_QUOTING = ("detail", "external_id", "resource", "caller_key")
# A version is the hash of its text, so one cache serves every ledger.
_names: dict[str, list[str]] = {}


def stored_contract(tx: Tx, step: Step) -> Json:
    """The fields that its contract sets, as they were configured."""
    row = tx.execute("SELECT body FROM ow_contracts WHERE version = ?", (step.contract_version,)).fetchone()
    stored = json.loads(row[0])
    found: Json = stored.get("contract", stored)
    return found


def redactor(tx: Tx, *shown: Step, found: Sequence[object] = ()) -> Redactor:
    """A compensation or a follow-up task is made from another step, so it hides what that one hides.

    `found` is what a lookup has matched, which the step may never keep.
    """
    sources = [*shown, *filter(None, (_cause(tx, step) for step in shown))]
    for step in sources:
        if step.contract_version not in _names:
            _names[step.contract_version] = stored_contract(tx, step).get("redact", [])
    names = [name for step in sources for name in _names[step.contract_version]]
    return Redactor(names, [*found, *(_given(tx, step) for step in sources)] if names else [])


def _given(tx: Tx, step: Step) -> list[object]:
    """Everything of a step that may have a field to hide."""
    seen = payloads.reply_variables(tx, step)
    # An id stands for the fields that its expression names, since a later reply may replace the one that had them.
    made_of = dict.fromkeys(re.findall(r"\w+", stored_contract(tx, step).get("external_id") or ""), step.external_id)
    return [
        payloads.intent(tx, step).arguments,
        seen["result"],
        seen["text"],
        (seen["error"] or {}).get("data"),
        made_of,
    ]


def hidden(step: Step, hide: Redactor) -> Step:
    """A copy that is fit to show, and never to save or to send from."""
    return replace(step, **{name: hide(getattr(step, name)) for name in _QUOTING}) if hide.names else step


def _cause(tx: Tx, step: Step) -> Step | None:
    key = (step.caller_key or "") if step.from_outbox else ""
    named = step.undoes or (key.removeprefix(FOLLOW_UP) if key.startswith(FOLLOW_UP) else None)
    cause = steps.get(tx, named) if named else None
    return cause if cause and cause.tenant == step.tenant else None
