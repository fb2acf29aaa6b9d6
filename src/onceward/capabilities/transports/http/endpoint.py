"""A server's URL, and requests to it that carry our credentials."""

from collections.abc import Callable, Mapping

import httpx2

from onceward.capabilities.transports.http.channel import Response
from onceward.capabilities.transports.http.oauth import NoToken, Tokens
from onceward.capabilities.transports.http.pool import Pool
from onceward.capabilities.transports.http.sse import Events
from onceward.policy.replies import NeverSent, Rejected

_RENEWED = NeverSent("refused a token that had lapsed, and there is a new one now")


class Endpoint:
    def __init__(self, url: str, headers: Mapping[str, str], tokens: Tokens | None) -> None:
        self._url = httpx2.URL(url)
        self._tokens = tokens
        self.pool = Pool(self._url, headers)
        self.target = self._url.raw_path.decode()

    def within_origin(self, reference: str) -> str | None:
        """The target that a server pointed us to, unless it would take our credentials elsewhere."""
        try:
            url = self._url.join(reference)
        except (httpx2.InvalidURL, ValueError):
            return None
        same = (url.scheme, url.host, url.port) == (self._url.scheme, self._url.host, self._url.port)
        return url.raw_path.decode() if same else None

    async def fetch(
        self,
        method: str,
        headers: dict[str, str],
        body: bytes = b"",
        events: Events | None = None,
        *,
        target: str | None = None,
        may_send: Callable[[], bool] | None = None,
        begun: Callable[[Response], None] | None = None,
        once: bool = False,
        attended: bool = False,
    ) -> Response | NeverSent | Rejected:
        """A request whose token is refused goes again with a new one, unless `once` leaves that to the ledger.

        `begun` is given each response while it is still empty.
        """
        try:
            for last in (False, True):
                if token := self._tokens and await self._tokens.header():
                    headers["authorization"] = token
                response = Response(events)
                if begun:
                    begun(response)
                if unsent := await self.pool.fetch(method, target or self.target, headers, body, response, may_send):
                    return unsent
                if last or response.status not in (401, 403) or not self._tokens:
                    break
                if not await self._tokens.renew(token or None, response, attended=attended):
                    break
                if once:
                    return _RENEWED
        except NoToken as problem:
            return NeverSent(str(problem)) if problem.passing else Rejected(str(problem), 401)
        return response
