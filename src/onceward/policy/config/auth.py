"""Who may call a hosted proxy, and who a credential says that its holder is."""

import hashlib
import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self, get_args
from urllib.parse import urljoin, urlsplit

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from onceward.common.values import Json
from onceward.policy.callers import Caller
from onceward.policy.config.types import Count, Model, Names, Url, checked_url, is_loopback, listed

# Only signatures that a public key checks. With a shared secret, whoever can check a token can make one.
Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
CONSOLE_PATH = "/console"
MAX_NAME = 256
MIN_TOKEN = 16
_WEB = ("https://", "http://")
# The claims that say which client a token was issued to.
_CLIENT = ("azp", "client_id")


@dataclass(frozen=True, slots=True)
class Credential:
    caller: Caller
    operator: bool = False
    """It opens the console and cannot call tools. An agent's credential does the reverse."""


def token_hash(token: str) -> str:
    """Tokens are random and long, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def checked_name(name: str) -> str:
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME):
        raise ValueError(f"expected 1 to {MAX_NAME} printable characters")
    return name


def _token(token: str) -> str:
    if not re.fullmatch(rf"[!-~]{{{MIN_TOKEN},}}", token := token.strip()):
        raise ValueError(f"a token has {MIN_TOKEN} or more characters and no spaces; `openssl rand -hex 32` makes one")
    return token


def is_private(url: str) -> bool:
    """Whether nobody on the way can change what is fetched from it."""
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))


def _private(url: str) -> str:
    if not is_private(url):
        raise ValueError("expected an https:// URL, since whoever can change the keys can be anyone")
    return url


def _audience(name: str) -> str:
    """One that is a web address is also the server's public URL."""
    return checked_url(name) if name.startswith(_WEB) else name


Who = Annotated[str, AfterValidator(checked_name)]
PrivateUrl = Annotated[Url, AfterValidator(_private)]


class Token(Model):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    token: Annotated[str, AfterValidator(_token), Field(repr=False)]
    tenant: Who
    principal: Who
    roles: Names = []
    operator: bool = False

    @property
    def identity(self) -> Credential:
        return Credential(Caller(self.tenant, self.principal, frozenset(self.roles)), self.operator)


class Jwt(Model):
    issuer: PrivateUrl
    audience: Annotated[Who, AfterValidator(_audience)]
    console_audience: Who | None = None
    """Roles cannot mark an operator, since the token that a person hands their agent has the same ones."""
    console_secret: str | None = Field(None, repr=False)
    jwks_url: PrivateUrl | None = None
    algorithms: Annotated[list[Algorithm], BeforeValidator(listed), Field(min_length=1)] = list(get_args(Algorithm))
    tenant_claim: str | None = None
    principal_claim: str = "sub"
    roles_claim: str | None = None
    scopes: Names = []
    """What clients are told to ask the issuer for. A token must have them all."""

    @model_validator(mode="after")
    def _audiences_differ(self) -> Self:
        if self.console_audience == self.audience:
            raise ValueError("`console_audience` must differ from `audience`, or every agent could open the console")
        return self

    @property
    def audiences(self) -> list[str]:
        return [self.audience, self.console_audience] if self.console_audience else [self.audience]

    def identity(self, claims: Json, default_tenant: str) -> Credential | str:
        """Who the verified claims name, or what is wrong with them."""
        tenant = _name(_claim(claims, self.tenant_claim)) if self.tenant_claim else default_tenant
        principal = _name(_claim(claims, self.principal_claim))
        if tenant is None or principal is None:
            return f"its claim {self.principal_claim if tenant else self.tenant_claim} is missing or is not one name"
        audiences = claims["aud"] if isinstance(claims["aud"], list) else [claims["aud"]]
        operator = self.audience not in audiences
        # Some issuers add every client in which a person has roles to `aud`, even in the token of that person's agent.
        if operator and any(claims.get(name, self.console_audience) != self.console_audience for name in _CLIENT):
            return "it was issued to another client than the console"
        if not operator and not _words(claims.get("scope", claims.get("scp"))).issuperset(self.scopes):
            return f"it lacks one of the scopes {' '.join(self.scopes)}"
        roles = _words(_claim(claims, self.roles_claim)) if self.roles_claim else frozenset()
        return Credential(Caller(tenant, principal, roles), operator)


def _claim(claims: Json, name: str) -> object:
    """A claim by its whole name, as in `https://example.com/org`, or else by a path, as in `realm_access.roles`."""
    if name in claims:
        return claims[name]
    value: object = claims
    for part in name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _name(value: object) -> str | None:
    try:
        return checked_name(str(value)) if type(value) in (str, int) else None
    except ValueError:
        return None


def _words(value: object) -> frozenset[str]:
    items = value.split() if isinstance(value, str) else value if isinstance(value, list) else []
    return frozenset(item for item in items if isinstance(item, str))


class Auth(Model):
    """Even when empty it turns authentication on, for the tokens that the ledger holds."""

    tokens: list[Token] = []
    jwt: Jwt | None = None
    url: Url | None = None
    """The MCP endpoint as clients know it."""

    @model_validator(mode="after")
    def _tokens_differ(self) -> Self:
        if len({token.token for token in self.tokens}) < len(self.tokens):
            raise ValueError("two entries of `tokens` have the same token")
        return self

    @property
    def public_url(self) -> str | None:
        audience = self.jwt.audience if self.jwt else ""
        return self.url or (audience if audience.startswith(_WEB) else None)

    @property
    def console_url(self) -> str | None:
        return urljoin(url.rstrip("/"), CONSOLE_PATH[1:]) if (url := self.public_url) else None


class Capacity(Model):
    """Requests that one process takes on over HTTP."""

    running: Count = 4096
    running_per_tenant: Count | None = None
    """By default 256, or without `auth` all of `running`."""
    waiting_per_tenant: Annotated[int, Field(ge=0, strict=True)] = 1024
    connections_per_tenant: Count = 8192
    request_mib: Count = 256
    """MiB of large requests that it holds at once."""
