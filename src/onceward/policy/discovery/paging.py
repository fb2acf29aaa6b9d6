"""Following a listing's pages, by number, offset or cursor, and knowing when it has shown everything."""

import re
from collections.abc import Callable
from typing import Literal

from onceward.common.values import Json
from onceward.policy.discovery.items import Page
from onceward.policy.kinds.listing import Argument, read_arguments
from onceward.policy.kinds.words import word_set

Role = Literal["number", "offset", "cursor", "size"]
_NAMES: dict[Role, frozenset[str]] = {
    "number": word_set("page page_number page_num page_no page_index"),
    "offset": word_set("offset skip start_at start_index"),
    "cursor": word_set("cursor start_cursor next_cursor page_cursor page_token next_page_token next_token"),
    "size": word_set("limit per_page page_size max_results max_count max_items count size top first"),
}
_STATED_MAXIMUM = re.compile(
    r"\b(?:max(?:imum)?|up to|at most)\W{1,3}(?:is |of )?(\d{1,4})\b|\b1 ?- ?(\d{1,4})\b", re.I
)
_STATED_DEFAULT = re.compile(r"(?:\bdefaults?(?: is| to)?|默认)\W{0,3}(\d{1,4})(?!\d)", re.I)
# Nearly every API accepts the first size. The second is asked for where one page is all that can be had.
USUAL_SIZE = 50
LARGEST_SIZE = 100


def role_of(argument: Argument) -> Role | None:
    if argument.plain_name.endswith("_limit"):
        return "size"
    return next((role for role, names in _NAMES.items() if argument.plain_name in names), None)


def _default_size(argument: Argument) -> int:
    """The page size that the tool says it uses when none is given, or 0 if it does not say."""
    if type(argument.default) is int:
        return argument.default
    stated = _STATED_DEFAULT.search(argument.description)
    return int(stated[1]) if stated else 0


class Pager:
    """The paging arguments of one reading."""

    def __init__(self, read: Json, may_be_cached: Callable[[Json], bool]) -> None:
        """`may_be_cached` says whether the server may still have an answer for these paging arguments."""
        schema = read.get("inputSchema")
        self._arguments = {role: argument for argument in read_arguments(schema) if (role := role_of(argument))}
        largest = self._choose_size(read)
        # Other callers ask for round sizes, so a cache has no answer for another size that no lookup has used lately.
        sizes = range(largest - 1, largest // 10, -1) if "size" in self._arguments else ()
        unused = (size for size in sizes if size % 10 and size % 25 and not may_be_cached(self._first_page(size)))
        unusual_size = next(unused, None)
        self.avoids_cache = unusual_size is not None
        self._size = unusual_size or largest
        self._pages = 0
        self._listed = 0
        self.reached_end = False
        self.round_count: int | None = None
        """The length of the last page, if only that round number suggests that the listing was cut short."""

    def first(self) -> Json:
        """The arguments for the first page."""
        return self._first_page(self._size)

    def _first_page(self, size: int) -> Json:
        arguments: Json = {}
        for role, argument in self._arguments.items():
            if role == "size":
                arguments[argument.name] = size
            elif argument.required and role != "cursor":
                arguments[argument.name] = 1 if role == "number" else 0
        return arguments

    def after(self, page: Page, *, has_new_items: bool) -> Json:
        """The arguments that change for the next page. If there are none, `reached_end` says whether that was all."""
        self._pages += 1
        self._listed += len(page.items)
        by_role = self._arguments
        says_more = page.has_more or bool(page.cursor) or (page.total or 0) > self._listed
        if page.cursor and "cursor" in by_role:
            return {by_role["cursor"].name: page.cursor}
        if not page.items:
            self.reached_end = not says_more
            return {}
        if "number" in by_role and (has_new_items or self._may_have_repeated_first_page()):
            return {by_role["number"].name: self._first_number() + self._pages}
        if "offset" in by_role and has_new_items:
            return {by_role["offset"].name: self._listed}
        says_end = page.has_more is False or page.total == self._listed
        self.reached_end = not says_more and (says_end or not self._may_be_capped(len(page.items)))
        # Where a size can be asked for, the server's own limit may depend on it, so other readings do not show that.
        if not self.reached_end and not says_more and "size" not in by_role:
            self.round_count = len(page.items)
        return {}

    def _first_number(self) -> int:
        """Where the tool does not say, pages are counted from 0. That may read one twice, but never skips one."""
        argument = self._arguments["number"]
        if argument.required:
            return 1
        return argument.default if type(argument.default) is int else 0

    def _may_have_repeated_first_page(self) -> bool:
        return self._pages == 2 and self._first_number() == 0

    def _may_be_capped(self, count: int) -> bool:
        """A server may cut a listing at a size of its own without saying so, and such a size is a round number."""
        size = self._arguments.get("size")
        if size is None:
            return count % 5 == 0
        default = _default_size(size)
        is_full = count >= self._size or count == default
        # No server's own limit is below the size that it gives by default.
        return is_full or (count % 5 == 0 and count > default)

    def _choose_size(self, read: Json) -> int:
        argument = self._arguments.get("size")
        if argument is None:
            return LARGEST_SIZE
        schema = read["inputSchema"]["properties"][argument.name]
        alternatives = schema.get("anyOf") if isinstance(schema, dict) else None
        for alternative in [schema, *(alternatives if isinstance(alternatives, list) else [])]:
            if isinstance(alternative, dict) and type(alternative.get("maximum")) in (int, float):
                return int(max(1, min(alternative["maximum"], LARGEST_SIZE)))
        if stated := _STATED_MAXIMUM.search(argument.description):
            return max(1, min(int(stated[1] or stated[2]), LARGEST_SIZE))
        return USUAL_SIZE if len(self._arguments) > 1 else LARGEST_SIZE
