"""What every handler is given: the site, and one request to it."""

import asyncio
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from onceward.capabilities.interfaces import Downstream
from onceward.common.values import digest, encode, visible
from onceward.policy.callers import Operator
from onceward.reports import search
from onceward.server.console.logins import LoginMethods, Logins
from onceward.store.store import Store

Servers = Callable[[str | None], Mapping[str, Downstream]]
"""The servers that a proxy in this process has for a tenant."""

MAX_FORM = 64_000


class Site:
    def __init__(self, store: Store, url: str, ways: LoginMethods, servers: Servers) -> None:
        self.store, self.url, self.ways, self.servers = store, url.rstrip("/"), ways, servers
        self.base = urlsplit(self.url).path
        # Browsers share cookies between the ports of a host. So on loopback the login's cookie is for a secret path,
        # which another local web server cannot have the browser ask it for.
        self.door = f"/{secrets.token_hex(12)}" if ways.on_link else ""
        self.inside = self.base + self.door
        self.logins = Logins(store, self.url + self.door, ways)
        self._prefix = f"onceward-{digest(self.url)[:8]}-"

    def cookie(self, request: Request, name: str) -> str:
        return unquote(request.cookies.get(self._prefix + name, ""))

    def set_cookie(self, response: Response, name: str, value: str, seconds: int) -> Response:
        """Lax, so that a link in a chat message opens the step for someone who is logged in."""
        secure, path = self.url.startswith("https:"), self.inside if name in ("login", "said") else self.base
        response.set_cookie(
            self._prefix + name, quote(value, safe=""), seconds, path=path or "/", secure=secure, httponly=True
        )
        return response

    def redirect(self, path: str) -> Response:
        """Only ever to a page of this console. Whoever is sent to log in does not learn the secret path."""
        own = re.fullmatch(r"/(?:[a-z]+(?:/[\w-]+)?)?(?:\?[\w=&%.+~-]*)?", path, re.ASCII)
        base = self.base if path.startswith("/login") else self.inside
        return RedirectResponse(base + (path if own else "/"), 303)

    async def render(self, template: str, status: int = 200, **values: object) -> Response:
        """On a thread, since arguments can be megabytes and a proxy may share this loop."""
        from onceward.server.console import templating

        values = {"base": self.base, "now": self.store.clock()} | values
        return HTMLResponse(await asyncio.to_thread(templating.render, template, values), status)


@dataclass(frozen=True, slots=True)
class OperatorRequest:
    """A request from someone who is logged in."""

    site: Site
    request: Request
    operator: Operator
    csrf: str
    given: Mapping[str, str]
    """The form, or else the query."""

    @property
    def store(self) -> Store:
        return self.site.store

    @property
    def tenant(self) -> str | None:
        return self.operator.tenant

    @property
    def subject(self) -> str:
        """The step, run or letter that the path names."""
        return visible(self.request.path_params["id"])

    def get(self, name: str) -> str:
        return self.given.get(name, "").strip()

    def number(self, name: str, default: int) -> int:
        return int(text) if re.fullmatch(r"[0-9]{1,18}", text := self.get(name)) else default

    async def page(self, template: str, **values: object) -> Response:
        sizes = await self.store.read(search.queue_sizes, self.tenant)
        kind, _, said = self.site.cookie(self.request, "said").partition(":")
        frame = {"operator": self.operator, "csrf": self.csrf, "sizes": sizes, "waiting": search.waiting(sizes)}
        response = await self.site.render(
            template, 200, **frame, base=self.site.inside, said=said, said_kind=kind, **values
        )
        return self.site.set_cookie(response, "said", "", 0) if said else response

    def then(self, path: str, said: str, kind: str = "good") -> Response:
        """Go to a page, and say there what was done."""
        return self.site.set_cookie(self.site.redirect(path), "said", f"{kind}:{visible(said, 300)}", 60)


def csrf_token(secret: str) -> str:
    return digest(encode(["csrf", secret]))


async def form(request: Request) -> dict[str, str]:
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise HTTPException(403, "This form was sent from another site, so nothing was changed.")
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_FORM:
            raise HTTPException(413, f"A form may have at most {MAX_FORM:,} bytes, so nothing was changed.")
    return dict(parse_qsl(body.decode(errors="replace")))
