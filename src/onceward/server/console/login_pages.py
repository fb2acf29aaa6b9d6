"""The pages that need no login, because they give one."""

import secrets

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from onceward.common.values import InputError
from onceward.server.auth import oidc
from onceward.server.console import logins
from onceward.server.console.request import Site, form

# For a person to get through the identity provider's pages.
ROUND_TRIP = 600


async def login(site: Site, request: Request) -> Response:
    after = request.query_params.get("next", "/")
    if code := request.query_params.get("code"):
        after = site.cookie(request, "next") or after
        secret = await site.logins.by_link(code)
        if secret is None and await site.logins.operator(site.cookie(request, "login")):
            return site.redirect(after)
        return await _enter(site, secret, after, "This link has been used or has expired.")
    return await _page(site, after)


async def by_token(site: Site, request: Request) -> Response:
    given = await form(request)
    secret = await site.logins.by_token(given.get("token", "").strip())
    return await _enter(site, secret, given.get("next", "/"), "That is not a valid operator's token.")


async def print_link(site: Site, request: Request) -> Response:
    after = (await form(request)).get("next", "/")
    site.logins.offer_link()
    return site.set_cookie(await _page(site, after, printed=True), "next", after[:500], logins.LINK_LIFETIME)


async def to_provider(site: Site, request: Request) -> Response:
    after, verifier = request.query_params.get("next", "/")[:500], secrets.token_urlsafe(48)
    if (provider := site.ways.provider()) is None:
        return site.redirect("/login")
    response = RedirectResponse(await oidc.authorization_url(provider, f"{site.url}/login/callback", verifier), 303)
    return site.set_cookie(response, "trip", f"{verifier} {after}", ROUND_TRIP)


async def from_provider(site: Site, request: Request) -> Response:
    verifier, _, after = site.cookie(request, "trip").partition(" ")
    given, provider = request.query_params, site.ways.provider()
    if not (provider and verifier and given.get("state") == oidc.state(verifier)):
        return await _page(site, "/", "This login was not begun in this browser, or took too long. Try again.")
    if "code" not in given:
        return await _page(
            site, after, f"The identity provider refused: {given.get('error', 'it gave no code')[:100]}."
        )
    try:
        token = await oidc.exchange_code(provider, f"{site.url}/login/callback", verifier, given["code"])
    except InputError as error:
        return await _page(site, after, f"The login failed: {error}.")
    response = await _enter(site, await site.logins.by_provider(token), after, "That account is not an operator's.")
    return site.set_cookie(response, "trip", "", 0)


async def _enter(site: Site, secret: str | None, after: str, otherwise: str) -> Response:
    if secret is None:
        return await _page(site, after, otherwise)
    response = site.set_cookie(site.redirect(after), "login", secret, logins.LIFETIME)
    return site.set_cookie(response, "next", "", 0)


async def _page(site: Site, after: str, problem: str = "", *, printed: bool = False) -> Response:
    return await site.render(
        "login", 403 if problem else 200, ways=site.ways, next=after, problem=problem, printed=printed
    )
