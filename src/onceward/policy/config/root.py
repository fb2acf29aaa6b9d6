"""The top level of the configuration."""

import base64
import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from onceward.common.secret_files import names_a_file
from onceward.policy.config.auth import MIN_TOKEN, Auth, Capacity, PrintableName
from onceward.policy.config.contracts import ApprovalRule, Contract, Vias
from onceward.policy.config.limits import Limits, RunLimits
from onceward.policy.config.patterns import NAME_FORM, may_overlap
from onceward.policy.config.resolved import Risk
from onceward.policy.config.servers import ServerConfig
from onceward.policy.config.types import Count, Duration, Model, Names, Secret, Url, checked_url, listed, or_in_a_file

Announcement = Literal["approval_requested", "escalated", "duplicate_detected", "follow_up"]
Name = Annotated[str, StringConstraints(pattern=f"^{NAME_FORM}$")]

# The Standard Webhooks specification asks for a signing key of at least this many bytes.
_MIN_KEY_BYTES = 24


def _checked_slack_user(name: str) -> str:
    if not re.fullmatch(r"[A-Z0-9]+/[A-Z0-9]+", name):
        raise ValueError("expected the ids of a Slack workspace and of its member, as in T012AB3C4/U056DE7F8")
    return name


class SlackOperator(Model):
    """The operator whom a Slack user stands for."""

    tenant: PrintableName
    principal: PrintableName
    roles: Names = []


class Webhook(Model):
    url: Annotated[str, or_in_a_file(checked_url)]
    secret: Secret | None = None
    """The key that deliveries are signed with or, with `operators`, the one that Slack signs their clicks with."""
    format: Literal["standard", "slack"] = "standard"
    events: Annotated[list[Announcement], BeforeValidator(listed)] = list(get_args(Announcement))
    arguments: bool = False
    """Whether to send the step's arguments too, with their secrets hidden."""
    max_attempts: Count = 12
    operators: dict[Annotated[str, AfterValidator(_checked_slack_user)], SlackOperator] = {}
    """The Slack users who may approve and deny with a message's buttons."""

    @property
    def is_signed(self) -> bool:
        """Whether deliveries carry a signature."""
        return self.format == "standard" or bool(self.secret and not self.operators)

    @property
    def signing_key(self) -> bytes:
        return base64.b64decode((self.secret or "").removeprefix("whsec_"), validate=True)

    @model_validator(mode="after")
    def _can_verify_clicks(self) -> Self:
        has_secret = names_a_file(self.secret) or len(self.secret or "") >= MIN_TOKEN
        if self.operators and (self.format != "slack" or not has_secret):
            raise ValueError("`operators` needs `format: slack`, and the Slack app's signing secret as `secret`")
        return self

    @model_validator(mode="after")
    def _can_sign(self) -> Self:
        if names_a_file(self.secret):
            return self
        try:
            usable = len(self.signing_key) >= _MIN_KEY_BYTES
        except ValueError:
            usable = False
        if self.is_signed and not usable:
            raise ValueError("`secret` must be 24 or more random bytes in base64; `openssl rand -base64 32` makes one")
        return self


class Approvals(Model):
    """Defaults for every approval, and the risk classes that need one."""

    risk: dict[Risk, ApprovalRule] = {}
    expires: Duration = 2 * 86400
    via: Vias = ["client", "cli", "console"]


def _console_url_of_auth(earlier_fields: dict[str, Any]) -> str | None:
    auth: Auth | None = earlier_fields.get("auth")
    return auth.console_url if auth else None


class Config(Model):
    servers: dict[Name, ServerConfig] = {}
    tools: dict[str, Contract] = {}
    """Contracts, by `NAME`, `SERVER/NAME` or a glob. The most specific wins, field by field."""
    store: Secret | None = None
    """A SQLite path or a `postgresql://` URL."""
    namespace: str | None = None
    """Keeps these steps apart from others' in one store."""
    tenant: str = "local"
    principal: str | None = None
    auth: Auth | None = None
    console_url: Url | None = Field(default_factory=_console_url_of_auth)
    """Where notices and webhooks send a person."""

    observe: bool = False
    """Guard nothing: pass each call on unchanged, and record what would have been done."""
    repeat_window: Duration = 600
    """For how long a call with the same arguments counts as a repeat."""
    reply_within: Duration = 30
    """How long a caller waits for reconciliation, backoff or a rate budget."""
    drain: Duration = 10
    """How long a shutdown waits for writes in flight."""
    keep: Duration = 30 * 86400
    """How long finished steps are kept."""
    max_concurrent_retries: Count = 8

    approval: Approvals = Approvals.model_construct()
    limits: Limits | None = None
    """Limits on all tools together."""
    runs: RunLimits | None = None
    """Limits on each run, and on its fanout."""
    capacity: Capacity = Capacity.model_construct()
    notify: dict[Name, Webhook] = {}
    """Webhooks, by name."""
    desktop_notifications: bool = True
    """Show a notification on this machine when a write waits for a person. A proxy with `auth` never does."""
    hooks: Names = []
    """Your own hooks, as `package.module:name`."""
    hook_timeout: Annotated[Duration, Field(gt=0)] = 10
    # The patterns given to `onceward wrap --approve`, which no key of the file can express.
    _always_approved: frozenset[str] = frozenset()

    @model_validator(mode="after")
    def _delegation_has_a_budget(self) -> Self:
        for name, contract in self.tools.items():
            if contract.mode == "delegate" and not (self.runs and self.runs.fanout):
                raise ValueError(f"tools.{name} has `mode: delegate`, which needs `runs.fanout`")
        return self

    @model_validator(mode="after")
    def _cost_limit_has_a_cost(self) -> Self:
        priced = [pattern for pattern, contract in self.tools.items() if contract.cost]
        for name, contract in self.tools.items():
            if contract.cost_limit and not any(may_overlap(name, pattern) for pattern in priced):
                raise ValueError(f"tools.{name} has `cost_limit`, which needs a `cost` to add up")
        return self

    @model_validator(mode="after")
    def _token_exchange_has_users(self) -> Self:
        jwt = self.auth.jwt if self.auth else None
        for name, server in self.servers.items():
            if not any(each.exchanges_tokens for each in (server, *map(server.for_tenant, server.tenants or {}))):
                continue
            if jwt is None:
                raise ValueError(f"servers.{name} has `grant: token_exchange`, which needs `auth.jwt`")
            if jwt.principal_is_a_client:
                raise ValueError(f"servers.{name} has `grant: token_exchange`, so `principal_claim` must name a user")
        return self

    def link_to(self, step_id: str) -> str | None:
        """The address of a step's page in the console, if there is one. Whoever opens it must still log in."""
        return f"{self.console_url.rstrip('/')}/steps/{step_id}" if self.console_url else None

    def always_approves(self, pattern: str) -> bool:
        """Whether `onceward wrap --approve` names this entry of `tools`."""
        return pattern in self._always_approved

    def with_approval_of(self, patterns: frozenset[str]) -> Self:
        """A copy in which every call of the tools that match these entries of `tools` needs an approval."""
        changed = self.model_copy()
        changed._always_approved = patterns
        return changed
