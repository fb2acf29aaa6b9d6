"""Reading a page of a listing: JSON, JSON inside a text or a string, one of the other `formats`, or else prose."""

import json
import re
from collections.abc import Iterator
from typing import Any

from onceward.common.values import Json
from onceward.policy.discovery import formats, prose, times
from onceward.policy.discovery.items import Item, Page
from onceward.policy.discovery.times import Asked, Moment
from onceward.policy.discovery.topics import nouns_of, plain_name
from onceward.policy.discovery.values import Value, values_in
from onceward.policy.kinds.words import word_set
from onceward.policy.replies import Answered

# How many objects deep a listing's items may lie.
MAX_NESTING = 4
# Fields that only wrap an object's own fields. Any other nested object is another thing, such as its author.
_WRAPPERS = word_set("fields attributes properties metadata meta node data")
_IDS = ("id", "uuid", "uid", "gid", "key", "number", "sha", "hash", "ts")
CREATED = word_set(
    """created created_at created_on created_time created_date created_date_time create_time create_date create_at
    creation_date creation_time creation_timestamp date_created time_created inserted_at added_at posted_at
    joined_at"""
)
_BARE_TIMES = ("ts", "timestamp", "sent_at", "date", "time")
_UPDATED = word_set("updated updated_at updated_on update_time modified modified_at last_modified last_edited_time")
_MORE = word_set(
    """has_more has_more_results has_more_items has_next has_next_page more more_available more_results truncated
    is_truncated incomplete incomplete_results partial is_partial remaining"""
)
_ENDS = word_set("is_last is_last_page last_page complete is_complete done")
_CURSORS = word_set(
    """next_cursor next_page_token next_token cursor end_cursor next next_page next_link next_url next_offset
    next_page_url next_records_url odata_next_link continuation continuation_token"""
)
_TOTALS = word_set("total total_count total_results total_items total_size total_records total_elements count")
_PAGE_COUNTS = word_set("total_pages page_count pages num_pages last_page")
_PAGE_SIZES = word_set("limit per_page page_size max_results")
_JSON_START = re.compile(r'(?:^|(?<=: ))[ \t]*(\[\s*[{\]]|\{\s*")', re.MULTILINE)
_decode = json.JSONDecoder(strict=False).raw_decode


def read_page(reply: Answered, thing: str, asked: Asked, *, inside_parent: bool) -> Page:
    """`inside_parent` says that the reply is one object, in which only a list that is named for `thing` counts."""
    document = _unwrapped((reply.result or {}).get("structuredContent") or reply.text)
    if isinstance(document, str):
        document = formats.from_csv(document) or document
    if isinstance(document, str):
        page = prose.read_page(document, asked)
        # The parent's own time and id must not pass for those of something in it.
        return Page(other_text=page.items + page.other_text) if inside_parent else page

    if not inside_parent:
        document = formats.from_keyed(document) or document
    lists = list(_lists(_with_keyed_as_lists(document, thing), "", 0))
    named = [members for name, members in lists if thing in nouns_of(name)]
    chosen = named if named or inside_parent else [members for _, members in lists]
    page = Page([item_of(_without_label(member, thing), asked) for members in chosen for member in members])
    prose.read_paging(page, _around_json(reply.text))
    if isinstance(document, dict):
        _read_paging(page, document)
        if not inside_parent and not named and (not lists or item_of(document, asked).made):
            # The tool has read one object, and any list in it is a field of that object.
            page.items = [item_of(document, asked)]
            page.has_more = True
    if not chosen and not page.items:
        page.other_text = [Item(document, values_in(document), {})]
    return page


def ids_in(result: object) -> set[str]:
    """The ids by which a write's reply, or the object found in its place, may name what it made."""
    document = _unwrapped(result)
    if isinstance(document, str):
        return set(prose.ids_in(document))
    return {str(value.value) for value in values_in(document) if value.name in _IDS and _is_own_or_wrapped(value)}


def _without_label(member: object, thing: str) -> object:
    """Some listings put each object under its own name, as in `[{"note": {...}}]`."""
    if isinstance(member, dict) and len(member) == 1:
        ((name, inner),) = member.items()
        if isinstance(inner, dict) and nouns_of(name) == [thing]:
            return inner
    return member


def _with_keyed_as_lists(document: object, thing: str) -> object:
    """A field that is named for the listed things may hold them by their ids, as in `{"notes": {"n1": {...}}}`."""
    if not isinstance(document, dict):
        return document
    holders = {name for name in document if nouns_of(name)[-1] in (thing, "item", "data", "result")}
    return document | {name: members for name in holders if (members := formats.from_keyed(document[name]))}


def _around_json(text: str) -> str:
    """The remarks before and after the JSON in a text, such as "Showing 20 of 45"."""
    start = _JSON_START.search(text)
    end = max(text.rfind("]"), text.rfind("}"))
    return f"{text[: start.start()]}\n{text[end + 1 :]}" if start else ""


def _is_own_or_wrapped(value: Value) -> bool:
    """A reply may put the new object under one name, such as `issue`. The id of its author is not its own."""
    return len(value.path) == 1 or (len(value.path) == 2 and value.path[0] not in ("user", "author", "owner"))


def item_of(source: object, asked: Asked) -> Item:
    values = values_in(source)
    fields: dict[str, Value] = {}
    for value in values:
        if _WRAPPERS.issuperset(value.path[:-1]):
            fields.setdefault(value.name, value)

    def time_in(names: frozenset[str] | tuple[str, ...]) -> Moment | None:
        moments = (times.of_field(value.value, asked) for name, value in fields.items() if name in names)
        return next(filter(None, moments), None)

    created = time_in(CREATED)
    updated = time_in(_UPDATED)
    own_id = next((str(fields[name].value) for name in _IDS if name in fields), None)
    return Item(
        source,
        values,
        fields,
        id=own_id,
        made=created or time_in(_BARE_TIMES) or times.of_id(own_id or "", asked),
        says_made=created is not None,
        edited=updated if created and updated and updated.earliest >= created.latest else None,
    )


def _unwrapped(value: object) -> object:
    """Return the JSON that a value holds, or else its text. SDKs wrap a tool's plain result in a field of its own."""
    for _ in range(MAX_NESTING):
        if isinstance(value, dict) and len(value) == 1 and isinstance(only := next(iter(value.values())), str):
            if plain_name(next(iter(value))) in _IDS:
                break
            value = only
        elif isinstance(value, str) and (documents := _json_in(value)):
            value = documents[0] if len(documents) == 1 else documents
        elif isinstance(value, str) and (printed := formats.from_python(value)):
            value = printed
        else:
            break
    return value


def _json_in(text: str) -> list[Any]:
    """Return the JSON values in a text, unless they are so small a part of it that the text is prose."""
    documents = []
    position = covered = 0
    while start := _JSON_START.search(text, position):
        try:
            document, position = _decode(text, start.start(1))
        except (ValueError, RecursionError):
            return []
        documents.append(document)
        covered += position - start.start(1)
    introduction = 200
    return documents if len(text) - covered <= introduction + 2 * len(documents) else []


def _lists(value: object, name: str, depth: int) -> Iterator[tuple[str, list[Any]]]:
    """Yield each list that is not inside another, with the name of its field."""
    if isinstance(value, list):
        yield name, value
    elif isinstance(value, dict) and depth < MAX_NESTING:
        for inner_name, inner in value.items():
            is_json = isinstance(inner, str) and inner.startswith(("[", "{"))
            yield from _lists(_unwrapped(inner) if is_json else inner, inner_name, depth + 1)


def _read_paging(page: Page, document: Json) -> None:
    """Read what a page says of further ones, at its top or in an object such as `pageInfo`."""
    counts: dict[str, int] = {}
    for name, value in _fields_outside_lists(document, 0):
        count = _count(value)
        if name in _MORE and (count is not None or str(value).lower() in ("true", "false")):
            page.has_more = page.has_more or bool(count) or str(value).lower() == "true"
        elif name in _ENDS and value is False:
            page.has_more = True
        elif name in _CURSORS and value:
            page.cursor = str(value)
        elif name in ("note", "notice", "message", "warning", "hint") and isinstance(value, str):
            prose.read_paging(page, value)
        elif count is not None:
            counts[name] = count

    # A `count` may be that of this page alone, so it shows that there are more only if it is larger.
    totals = [count for name, count in counts.items() if name in _TOTALS]
    if totals and (max(totals) > len(page.items) or not _TOTALS.isdisjoint(counts.keys() - {"count"})):
        page.total = max(totals)
    if any(counts.get(name, 0) > counts.get("page", 1) for name in _PAGE_COUNTS):
        page.has_more = True
    is_full = any(counts.get(name) == len(page.items) > 0 for name in _PAGE_SIZES)
    if is_full and page.has_more is None and page.total is None:
        page.has_more = True
    if page.has_more is False:
        page.cursor = None


def _fields_outside_lists(document: Json, depth: int) -> Iterator[tuple[str, object]]:
    for name, value in document.items():
        yield plain_name(name), value
        if isinstance(value, dict) and depth < MAX_NESTING:
            yield from _fields_outside_lists(value, depth + 1)


def _count(value: object) -> int | None:
    """Read a whole number, which some servers give as a string."""
    text = str(value) if isinstance(value, int | str) else ""
    return int(text) if text.isdecimal() and len(text) < 20 else None
