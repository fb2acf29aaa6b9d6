"""One tool for each way of guarding a write."""

# The downstream keeps to this: what it applies is visible within so many seconds of the send.
SETTLE = 8
WINDOW = 600
PARTS = 3
RATES = {"metered": (12, 60), "mail": (30, 3600)}
APPROVED = {"pay", "refund"}


def _found_by(**arguments):
    return {"tool": "find", "arguments": arguments, "matches": "result.rows"}


def _looked_up(**more):
    lookup = _found_by(reference="{{ key }}") | more
    return {"send_key": {"argument": "reference"}, "reconcile": {"settle": SETTLE, "lookups": [lookup]}}


TOOLS = {
    "plain": {},
    "ticket": _looked_up(),
    "charge": {"send_key": {"argument": "reference", "honoured": "24h"}},
    "comment": {"reconcile": {"settle": SETTLE, "lookups": [_found_by(title="{{ args.title }}") | {"before": True}]}},
    "batch": _looked_up(expect=str(PARTS)),
    "pay": _looked_up() | {"risk": "high", "approval": {"expires": "40s"}},
    "refund": _looked_up() | {"identity": ["title"], "approval": "required"},
    "metered": _looked_up() | {"delivery": "queued", "rate_limit": {"per_tenant_per_minute": RATES["metered"][0]}},
    "mail": {"recovery": "person", "rate_limit": {"per_tenant_per_hour": RATES["mail"][0]}},
    "edit": _looked_up() | {"resource": "args.file"},
}


def config(timeout):
    """Processes differ in `timeout`, so steps also pass from one version of a contract to another."""
    rules = [
        {"when": 'is_error && text.startsWith("429")', "outcome": "retryable_failure"},
        {"when": 'is_error && text.startsWith("207")', "outcome": "partial_side_effect"},
    ]
    every = {"timeout": timeout, "deadline": 90, "outcomes": rules, "retry": {"cooldown": 5}}
    creating = {name: contract | {"kind": "create"} for name, contract in TOOLS.items()}
    return {"tools": {"*": every} | creating, "repeat_window": WINDOW, "reply_within": 12, "drain": 1}
