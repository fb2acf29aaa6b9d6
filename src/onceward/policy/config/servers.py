"""How a downstream server is configured."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from onceward.policy.config.types import Model, Names, Url

_FIELD_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_OURS = re.compile(
    r"accept|accept-encoding|connection|content-(?:length|type)|transfer-encoding|upgrade|expect|last-event-id"
    r"|mcp-(?:session-id|protocol-version|method|name|param-.*)"
)


def _sendable(headers: dict[str, str]) -> dict[str, str]:
    # A secret that was read from a file often ends in a line break.
    trimmed = {name: value.strip() for name, value in headers.items()}
    for name, value in trimmed.items():
        if not _FIELD_NAME.fullmatch(name):
            raise ValueError("a header's name has only letters, digits and `-`")
        if _OURS.fullmatch(name.lower()):
            raise ValueError(f"Onceward sets the header {name} itself")
        if not value.replace("\t", " ").isprintable():
            raise ValueError(f"the value of {name} holds a line break or another control character")
    return trimmed


Headers = Annotated[dict[str, str], AfterValidator(_sendable)]


class OAuth(Model):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    grant: Literal["browser", "client_credentials"] = "browser"
    issuer: Url | None = None
    client_id: str | None = None
    client_secret: str | None = Field(None, repr=False)
    scopes: Names | None = None
    resource: Url | None = None
    redirect_uri: Url | None = None

    @property
    def machine(self) -> bool:
        return self.grant == "client_credentials"

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.machine and not (self.client_id and self.client_secret):
            raise ValueError("`grant: client_credentials` needs `client_id` and `client_secret`")
        if self.client_secret and not self.client_id:
            raise ValueError("`client_secret` needs `client_id`")
        if self.client_id and not self.issuer:
            raise ValueError("`client_id` needs `issuer`, the only address that the client's credentials may go to")
        return self


class Access(Model):
    """How one tenant reaches a server. `env` and `headers` add to the server's own, and the rest replace."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    args: list[str] | None = None
    env: dict[str, str] = {}
    url: Url | None = None
    headers: Headers = {}
    oauth: OAuth | None = None
    account: str | None = None


class ServerConfig(Model):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    """Set beside a short allowlist of our own environment. `${VAR}` expands."""
    cwd: str | None = None
    """Relative to the configuration file, whose folder is the default."""
    inherit_env: bool = False
    """Hand the child our whole environment less `ONCEWARD_*`, as `wrap` does, and not the short allowlist."""
    target_env: Names = []
    """Variables that choose which system the command writes to."""

    url: Url | None = None
    headers: Headers = {}
    oauth: OAuth | None = None

    era: Literal["auto", "handshake", "stateless"] = "auto"
    """Which of MCP's two eras to speak to it in."""

    preset: str | None = None
    """A bundled preset's name, which also turns on its parts that alter what is sent; `none` for no preset."""
    prefix: str | None = None
    """Put in front of its tools' names. With several servers it is `SERVER_`."""
    allow: Names | None = None
    """Globs of the only tools to offer."""
    deny: Names = []
    """Globs of tools to hide."""
    account: str | None = None
    """The downstream account that writes are made as, for the record."""

    tenants: dict[str, Access] | None = None
    """Each has a connection of its own, and nobody else has any."""

    def for_tenant(self, tenant: str) -> "ServerConfig":
        access = (self.tenants or {})[tenant]
        own = {name: value for name, value in access if value is not None}
        names = {name.lower() for name in access.headers} | ({"authorization"} if access.oauth else set())
        headers = {name: value for name, value in self.headers.items() if name.lower() not in names} | access.headers
        oauth = access.oauth or (None if "authorization" in names else self.oauth)
        changes = {"env": self.env | access.env, "headers": headers, "oauth": oauth, "tenants": None}
        return self.model_copy(update=own | changes)

    @property
    def has_credential(self) -> bool:
        """Whether its `Authorization` header is given, by `headers` or by a user name in the URL."""
        return "authorization" in map(str.lower, self.headers) or "@" in (self.url or "//").split("/")[2]

    def _clash(self) -> str | None:
        if self.command and self.url:
            return "give `command` or `url`, not both"
        if self.command and (self.headers or self.oauth):
            return "`headers` and `oauth` are for a `url`; a command takes `env`"
        if self.url and (self.env or self.args):
            return "`env` and `args` are for a `command`; a URL takes `headers`"
        return "give `oauth` or an Authorization header, not both" if self.oauth and self.has_credential else None

    @model_validator(mode="after")
    def _one_way_to_reach_it(self) -> Self:
        if clash := self._clash():
            raise ValueError(clash)
        for tenant in self.tenants or {}:
            if clash := self.for_tenant(tenant)._clash():
                raise ValueError(f"for the tenant {tenant}, {clash}")
        return self
