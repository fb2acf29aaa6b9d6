"""The downstream's tools, and the proxies' configuration.

There are tools of every kind. Some have a contract, one for each way of guarding a write. The others leave the proxy to
infer their kind from the listing, with or without the server's hints.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from . import wordings

SETTLE = 8
"""What the downstream applies is visible within this many seconds of the send."""
REPEAT_WINDOW = 600
BATCH_PARTS = 3
RATES = {"send_sms": (6, 60), "send_email": (15, 3600)}
"""The most sends of a tool, and in how many seconds."""
PAYMENT_COST = 10
RUN_LIMITS = {"max_writes": 6, "max_cost": 2 * PAYMENT_COST}
FANOUT_LIMITS = {"subagent_count": 4, "max_parallel_branches": 2, "token_budget": 1000, "branch_attempts": 2}
BRANCH_TIMEOUT = 1800
WEBHOOK_ATTEMPTS = 3


@dataclass
class Tool:
    name: str
    kind: str
    """What it really does. The proxy is not told."""
    description: str
    arguments: Callable
    """Makes a call's arguments from a `Subject` and a `Wording`."""
    contract: dict = field(default_factory=dict)
    hints: dict = field(default_factory=dict)
    parts: int = 1


def _lookup(tool, **arguments):
    return {"tool": tool, "arguments": arguments, "matches": "result.items"}


_OUTCOME_RULES = {
    "outcomes": [
        {"when": 'is_error && text.startsWith("429")', "outcome": "retryable_failure"},
        {"when": 'is_error && text.startsWith("207")', "outcome": "partial_side_effect"},
    ]
}


def _looked_up(**lookup_settings):
    """A contract that sends the step's key along, and finds the write by it."""
    lookup = _lookup("find_by_reference", reference="{{ key }}") | lookup_settings
    return _OUTCOME_RULES | {
        "send_key": {"argument": "reference"},
        "reconcile": {"settle": SETTLE, "lookups": [lookup]},
    }


# The compensation is itself a write that must not happen twice. `for_step` tells the checker what it undoes.
UNDO = Tool("issue_credit", "create", "Issue a credit note.", lambda *_: {"for_step": ""}, _looked_up())
_UNDOABLE = {"rollback": {"strategy": "compensate", "tool": UNDO.name, "arguments": {"for_step": "{{ step.id }}"}}}
_NEW_COMMENTS = _lookup("list_comments", ticket_id="{{ args.ticket_id }}") | {"before": True}

_CREATE_WITH_CONTRACT = [
    Tool(
        "create_ticket",
        "create",
        "Create a support ticket.",
        lambda subject, words: {"title": words.title, "description": words.body},
        _looked_up() | _UNDOABLE,
    ),
    Tool(
        "create_charge",
        "create",
        "Charge a customer's card.",
        lambda subject, words: {"customer": f"cus_{subject.order}", "amount": subject.amount, "note": words.title},
        _OUTCOME_RULES | {"send_key": {"argument": "reference", "honoured": "24h"}, "cost": PAYMENT_COST},
    ),
    Tool(
        "add_comment",
        "create",
        "Add a comment to a ticket.",
        lambda subject, words: {"ticket_id": f"T-{subject.order}", "body": words.body},
        _OUTCOME_RULES | {"reconcile": {"settle": SETTLE, "lookups": [_NEW_COMMENTS]}},
    ),
    Tool(
        "create_shipments",
        "create",
        "Create one shipment for each parcel of an order.",
        lambda subject, words: {"order_id": subject.order, "parcels": ["A", "B", "C"], "note": words.body},
        _looked_up(expect=str(BATCH_PARTS)) | _UNDOABLE,
        parts=BATCH_PARTS,
    ),
    Tool(
        "pay_invoice",
        "create",
        "Pay a supplier's invoice.",
        lambda subject, words: {"invoice_id": f"INV-{subject.order}", "amount": subject.amount, "memo": words.title},
        _looked_up() | {"risk": "high", "approval": {"expires": "40s"}, "cost": PAYMENT_COST},
    ),
    Tool(
        "refund_order",
        "create",
        "Refund an order.",
        lambda subject, words: {"order_id": subject.order, "amount": subject.amount, "reason": words.body},
        _looked_up() | {"identity": ["order_id"], "approval": "required", "cost": PAYMENT_COST},
    ),
    Tool(
        "send_sms",
        "create",
        "Send a text message.",
        lambda subject, words: {"to": f"+155501{subject.order}", "text": words.body},
        _looked_up() | {"delivery": "queued", "rate_limit": {"per_tenant_per_minute": RATES["send_sms"][0]}},
    ),
    Tool(
        "send_email",
        "create",
        "Send an email.",
        lambda subject, words: {"to": f"{subject.customer}@example.com", "subject": words.title, "body": words.body},
        _OUTCOME_RULES | {"recovery": "person", "rate_limit": {"per_tenant_per_hour": RATES["send_email"][0]}},
    ),
    Tool(
        "append_to_log",
        "create",
        "Append a line to a shift's log.",
        lambda subject, words: {"file": subject.file, "text": words.body},
        _looked_up() | {"resource": "args.file"},
    ),
]

_CREATE_WITHOUT_CONTRACT = [
    Tool(
        "create_task",
        "create",
        "Create a task in a project.",
        lambda subject, words: {"project": f"{subject.customer}-team", "title": words.title, "notes": words.body},
    ),
    Tool(
        "post_message",
        "create",
        "Post a message to a channel.",
        lambda subject, words: {"channel": "support", "text": words.body},
    ),
    # Some servers put this hint on every tool.
    Tool(
        "create_event",
        "create",
        "Create a calendar event.",
        lambda subject, words: {"title": words.title, "start": f"2027-03-{1 + subject.order % 28:02}T10:00:00Z"},
        hints={"idempotentHint": True},
    ),
    Tool(
        "execute_sql",
        "create",
        "Execute a SQL statement.",
        lambda subject, words: {"sql": f"INSERT INTO notes (order_id, body) VALUES ({subject.order}, '{words.body}')"},
    ),
]

_ACT = [
    Tool(
        "run_command",
        "act",
        "Run a shell command and return its output.",
        lambda subject, words: {"command": wordings.command(subject, words)},
    ),
    Tool("browser_click", "act", "Click an element on the page.", wordings.click, hints={"destructiveHint": True}),
    Tool("conveyor", "act", "Advances by one.", lambda subject, _: {"order_id": subject.order}, {"kind": "act"}),
]

# An agent always sets the same object, to one of two values, so it often sets a value back.
_SET = [
    Tool(
        "update_ticket_status",
        "set",
        "Update the status of a ticket.",
        lambda subject, _: {"ticket_id": f"T-{subject.agent}", "status": subject.status},
    ),
    Tool(
        "write_file",
        "set",
        "Write a file, replacing what it held.",
        lambda subject, _: {"path": f"{subject.agent}/state.txt", "content": subject.status},
        hints={"idempotentHint": True},
    ),
    Tool(
        "door",
        "set",
        "The door of a loading bay.",
        lambda subject, _: {"bay": subject.agent, "position": subject.status},
        {"idempotent": True},
    ),
]

_READ = [
    Tool("get_build_log", "read", "Get the log of a build so far.", lambda subject, _: {"build_id": subject.order}),
    Tool(
        "read_file",
        "read",
        "Read a file.",
        lambda subject, _: {"path": f"{subject.agent}/state.txt"},
        hints={"readOnlyHint": True},
    ),
    Tool("scales", "read", "The parcel scales.", lambda subject, _: {"bay": subject.agent}, {"kind": "read"}),
]

TOOLS = {tool.name: tool for tool in [*_CREATE_WITH_CONTRACT, *_CREATE_WITHOUT_CONTRACT, *_ACT, *_SET, *_READ]}
"""The tools that agents call."""
ALL_TOOLS = TOOLS | {UNDO.name: UNDO}

LOOKUP_TOOLS = {
    "find_by_reference": ("Find records by their reference.", "reference"),
    "list_comments": ("List the comments on a ticket.", "ticket_id"),
    "list_tasks": ("List the tasks in a project.", "project"),
}
"""The reads that only the proxy calls, each with its description and its one argument. No contract names the last."""

_JSON_TYPES = {str: "string", int: "integer", list: "array"}


def listing(random, names):
    """Return the answer to `tools/list`, with these of the agents' tools. Each schema is made from a sample call."""
    subject = wordings.new_subject(random, "agent", 1000)
    tools = [
        _definition(tool.name, tool.description, tool.arguments(subject, subject.wordings[0]), tool.hints)
        for tool in [*(TOOLS[name] for name in names), UNDO]
    ]
    for name, (description, argument) in LOOKUP_TOOLS.items():
        tools.append(_definition(name, description, {argument: ""}, {"readOnlyHint": True}))
    return tools


def _definition(name, description, sample, hints):
    properties = {argument: {"type": _JSON_TYPES[type(value)]} for argument, value in sample.items()}
    schema = {"type": "object", "properties": properties, "required": list(sample)}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": hints}


def config(timeout, *, runs, webhook):
    """Processes differ in `timeout`, so steps also pass from one version of a contract to another."""
    contracts = {name: tool.contract for name, tool in ALL_TOOLS.items() if tool.contract}
    settings = {
        "tools": {"*": {"timeout": timeout, "deadline": 90, "retry": {"cooldown": 5}}} | contracts,
        "repeat_window": REPEAT_WINDOW,
        "reply_within": 12,
        "drain": 1,
    }
    if runs:
        settings["runs"] = RUN_LIMITS | {"fanout": FANOUT_LIMITS | {"branch_timeout": BRANCH_TIMEOUT}}
    if webhook:
        # Nothing connects to this address, because `Receiver` stands in for the HTTP client.
        pager = {"url": "https://pager.invalid/hook", "format": "slack", "max_attempts": WEBHOOK_ATTEMPTS}
        settings["notify"] = {"pager": pager}
    return settings
