"""Reads all the pages of a server's listing of tools, prompts or resources."""

from collections.abc import Awaitable, Callable

from onceward.common.values import Json
from onceward.policy.replies import Answered, Reply

# This stops a server that gives a new cursor for ever.
_MAX_PAGES = 10_000


async def all_pages(request: Callable[[Json], Awaitable[Reply]], field: str) -> list[Json] | Reply:
    """Return the items under `field` on every page, or the first reply that is not such a page."""
    items: list[Json] = []
    seen_cursors: set[str] = set()
    params: Json = {}
    while len(seen_cursors) < _MAX_PAGES:
        reply = await request(params)
        page = reply.result if isinstance(reply, Answered) else None
        if not page or not isinstance(page.get(field), list):
            return reply
        items += [item for item in page[field] if isinstance(item, dict)]
        cursor = page.get("nextCursor")
        if not cursor or not isinstance(cursor, str) or cursor in seen_cursors:
            break
        seen_cursors.add(cursor)
        params = {"cursor": cursor}
    return items
