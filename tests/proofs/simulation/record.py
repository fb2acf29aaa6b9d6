"""What happened in an episode. Times are true seconds since it began, whatever the ledger's clock said."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass
class Intent:
    """One thing that one agent wants done once, under whatever keys and wordings."""

    name: str
    tool: str
    repeats: str | None = None
    """The intent before it, if the agent saw that one succeed and now wants the very same thing again."""
    believed_done: bool = False


@dataclass
class Call:
    """One request from an agent to a proxy."""

    number: int
    intent: str | None
    """None for a request about a run."""
    tool: str
    arguments: dict
    """Without the key."""
    key: str | None = None
    key_is_programs: bool = False
    paraphrased: bool = False
    """Its text is a loose paraphrase, which leaves out the order's number."""
    run: str | None = None
    process: str = ""
    began: float = 0.0
    ended: float = math.inf
    """When the agent got its answer or gave up."""
    left_proxy: float = math.inf
    """When the proxy was done with it."""
    fate: str = ""
    """`answered`, `timed out`, `stopped`, `crashed`, or `abandoned` if its client gave up and did not say so."""
    summary: dict = field(default_factory=dict)
    """What the answer's `_meta` says of the step."""
    text: str = ""
    structured: dict = field(default_factory=dict)

    @property
    def code(self):
        return self.summary.get("code")

    @property
    def step(self):
        return self.summary.get("id")

    @property
    def is_builtin(self):
        return self.tool.startswith("onceward_")


@dataclass
class Send:
    """One request that reached the downstream. The proxy's own lookups are not recorded."""

    step: str | None
    """None for a read that passed through."""
    call: int | None
    """None for a compensation."""
    tool: str
    arguments: dict
    left: float
    parts: int = 0
    """How much of it took effect. Only a batch has more than one part."""
    applied: float = math.inf
    unclear_error: bool = False
    """Its reply was an error that gives no sign that the write may still be on its way."""


class Commit(NamedTuple):
    """A step as one commit left it."""

    at: float
    process: str
    state: str
    attempts: int
    events: list
    waiters: str
    caller_answered: int
    outcome_seen_at: float | None
    stopped_calls: str | None
    repeat_notice_given: int
    rewording_cleared: int


@dataclass
class Step:
    id: str
    tool: str
    arguments: dict
    call: int | None
    """The call that made it, or None for a compensation."""
    intent: str | None
    commits: list = field(default_factory=list)

    @property
    def admitted(self):
        return self.commits[0].at

    def as_of(self, time):
        """Return the last commit before this time, or the first if there is none."""
        earlier = [commit for commit in self.commits if commit.at < time]
        return earlier[-1] if earlier else self.commits[0]


class Decision(NamedTuple):
    """What a person or an agent told the ledger about a step. It is recorded if the ledger may have accepted it."""

    at: float
    by: str
    step: str
    choice: str
    shown: dict | None = None
    """The arguments that a person saw."""


class Fault(NamedTuple):
    kind: str
    """`crash`, `stall`, `clock jump`, or `outage` for a commit that failed or seemed to."""
    process: str | None
    began: float
    ended: float
    seconds: float = 0.0
    """How far the clock jumped."""


@dataclass
class Run:
    """A run or a branch whose handle an agent was given."""

    handle: str
    root: str
    given: float
    tools: list | None = None
    """The tools that a branch declared."""
    token_budget: int = 0
    stopped_by_operator: float = math.inf


class Post(NamedTuple):
    """One attempt to deliver a webhook."""

    message: str
    step: str
    announcement: str
    received: bool
    acknowledged: bool


@dataclass
class Record:
    intents: dict = field(default_factory=dict)
    calls: list = field(default_factory=list)
    sends: list = field(default_factory=list)
    steps: dict = field(default_factory=dict)
    decisions: list = field(default_factory=list)
    runs: dict = field(default_factory=dict)
    posts: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    """Exceptions that the proxy logged or let escape."""
    has_webhook: bool = False

    # The ledger, once it has come to rest.
    final_steps: list = field(default_factory=list)
    held_slots: list = field(default_factory=list)
    undelivered: list = field(default_factory=list)
    """The outbox's messages that are pending or dead."""

    def sends_for(self, intent):
        return [send for send in self.sends if send.call is not None and self.calls[send.call].intent == intent]
