"""A request whose headers are quick to look up."""

from typing import Any

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Receive, Scope


class _IndexedHeaders(Headers):
    """Starlette searches the whole list at each lookup, and raises an exception inside for each header that is absent.

    A tool call looks up a dozen, and that took a twentieth of its time.
    """

    def __init__(self, scope: Scope) -> None:
        super().__init__(raw=scope["headers"])
        # Where a header is repeated, the first counts, as in Starlette.
        self._by_name = dict(reversed(self.items()))

    def get(self, key: str, default: Any = None) -> Any:
        return self._by_name.get(key.lower(), default)


class IndexedRequest(Request):
    def __init__(self, scope: Scope, receive: Receive) -> None:
        super().__init__(scope, receive)
        self._indexed_headers = _IndexedHeaders(scope)

    @property
    def headers(self) -> Headers:
        return self._indexed_headers
