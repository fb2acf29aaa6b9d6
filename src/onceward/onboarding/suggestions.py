"""Guessing parts of a contract from tools' names and arguments. A guess is shown to a person, and never acted on."""

import re
from collections.abc import Container, Iterable, Sequence

from onceward.capabilities.tool import Tool
from onceward.common.values import Json
from onceward.protocol.jsonrpc import member

_LIST_VERBS = {"list", "search", "find", "query"}
_READ_VERBS = _LIST_VERBS | {"get", "read", "describe", "show", "fetch", "lookup", "retrieve", "view", "count"}
_CREATE_VERBS = {"create", "add", "post", "send", "insert", "new", "open", "submit"}
_CHANGE_VERBS = {"update", "set", "delete", "remove", "write", "edit", "run", "execute", "mark"}
# "and" and "or" are here because a name such as `find_and_replace` does more than its first verb says.
_WRITE_WORDS = _CREATE_VERBS | _CHANGE_VERBS | {"and", "or"}

# Arguments that are meant for a caller's own identifier, and so can carry a step's key.
_KEY_ARGUMENTS = ("reference", "external_id", "externalId", "client_reference", "request_id", "dedup_key", "dedupe_key")
# Arguments with free text, to which a key can be appended.
_TEXT_ARGUMENTS = ("body", "description", "text", "message", "comment", "notes")
# Arguments by which an object can be recognised in a listing.
_TITLE_ARGUMENTS = ("title", "name", "subject", "summary")
_SEARCH_ARGUMENTS = ("query", "q")


def looks_like_a_read(tool: Tool) -> bool:
    """Whether a tool's name suggests that it only reads, and its annotations do not say otherwise."""
    if member(tool.source, "annotations").get("readOnlyHint") is False:
        return False
    words = _words(tool.name)
    # The verb may come second, after a prefix, as in `jira_get_issue`.
    return _any_of(words[:2], _READ_VERBS) and not _any_of(words, _WRITE_WORDS)


def send_key(tool: Tool) -> Json | None:
    """Suggest a `send_key` for a write tool, if it has an argument that could carry the key."""
    if argument := _first_argument(tool, _KEY_ARGUMENTS):
        return {"argument": argument}
    if argument := _first_argument(tool, _TEXT_ARGUMENTS):
        return {"append_to": argument}
    return None


def lookup(tool: Tool, server_tools: Sequence[Tool]) -> Json | None:
    """Suggest a lookup for a tool that creates things, using another tool that lists the same kind of thing."""
    if not _any_of(_words(tool.name), _CREATE_VERBS):
        return None
    nouns = _nouns(tool)
    candidates = [other for other in server_tools if _is_listing(other) and _nouns(other) & nouns]
    # The tool whose name has the fewest nouns that differ is tried first.
    candidates.sort(key=lambda candidate: len(_nouns(candidate) ^ nouns))
    for candidate in candidates:
        if suggestion := _lookup_with(tool, candidate):
            return suggestion
    return None


def _is_listing(tool: Tool) -> bool:
    is_read = tool.contract.mode == "read" or looks_like_a_read(tool)
    return is_read and _any_of(_words(tool.name), _LIST_VERBS)


def _lookup_with(write: Tool, listing: Tool) -> Json | None:
    """Build a lookup that calls `listing`, or return None if it requires an argument that the write cannot supply."""
    key_arguments = _arguments_that_search_for_key(write, listing)
    copied = set(listing.input.schema.get("required") or ()) - key_arguments
    if not copied <= write.input.properties.keys():
        return None
    arguments = {name: f"{{{{ args.{name} }}}}" for name in sorted(copied)}
    matches = _items_expression(listing)
    if key_arguments:
        arguments[min(key_arguments)] = "{{ key }}"
        return {"tool": listing.name, "arguments": arguments, "matches": matches}

    # Without a key, a match may be an older object. `before` has the proxy look before it sends, to tell them apart.
    if title := _first_argument(write, _TITLE_ARGUMENTS):
        matches += f".filter(it, it.{title} == args.{title})"
    return {"tool": listing.name, "arguments": arguments, "matches": matches, "before": True}


def _arguments_that_search_for_key(write: Tool, listing: Tool) -> set[str]:
    key_setting = send_key(write)
    if key_setting is None:
        return set()
    names = set(_SEARCH_ARGUMENTS)
    if "argument" in key_setting:
        names.add(key_setting["argument"])
    return names & listing.input.properties.keys()


def _items_expression(listing: Tool) -> str:
    """Return an expression for the listed items: the first array in the tool's output schema, or the whole result."""
    properties = member(member(listing.source, "outputSchema"), "properties")
    for name, schema in properties.items():
        if isinstance(schema, dict) and schema.get("type") == "array" and name.isidentifier():
            return f"result.{name}"
    return "result"


def _first_argument(tool: Tool, names: Iterable[str]) -> str | None:
    return next((name for name in names if name in tool.input.properties), None)


def _any_of(words: Iterable[str], wanted: Container[str]) -> bool:
    return any(word in wanted for word in words)


def _words(name: str) -> list[str]:
    """Split a name in snake_case, kebab-case or camelCase into words in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _nouns(tool: Tool) -> set[str]:
    """Return what a tool acts on, in the singular: the words after the verb in its name, or else those before it."""
    words = _words(tool.name)
    nouns = words
    for position, word in enumerate(words):
        if word in _READ_VERBS or word in _WRITE_WORDS:
            nouns = words[position + 1 :] or words[:position]
            break
    return {noun.removesuffix("s") for noun in nouns}
