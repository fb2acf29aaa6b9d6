"""Guesses from tools' names and arguments. They are shown to a person, and never acted on."""

import re
from collections.abc import Sequence

from onceward.capabilities.tool import Tool
from onceward.common.values import Json
from onceward.protocol.jsonrpc import member

_LISTS = {"list", "search", "find", "query"}
_READS = _LISTS | {"get", "read", "describe", "show", "fetch", "lookup", "retrieve", "view", "count"}
_CREATES = {"create", "add", "post", "send", "insert", "new", "open", "submit"}
_CHANGES = _CREATES | {"update", "set", "delete", "remove", "write", "edit", "run", "execute", "mark", "and", "or"}
_KEY_ARGUMENTS = ("reference", "external_id", "externalId", "client_reference", "request_id", "dedup_key", "dedupe_key")
_TEXT_ARGUMENTS = ("body", "description", "text", "message", "comment", "notes")


def looks_like_a_read(tool: Tool) -> bool:
    words, hints = _words(tool.name), member(tool.source, "annotations")
    says_it_writes = hints.get("readOnlyHint") is False
    return not says_it_writes and not _READS.isdisjoint(words[:2]) and _CHANGES.isdisjoint(words)


def send_key(tool: Tool) -> Json | None:
    if argument := next((name for name in _KEY_ARGUMENTS if name in tool.input.properties), None):
        return {"argument": argument}
    text = next((name for name in _TEXT_ARGUMENTS if name in tool.input.properties), None)
    return {"append_to": text} if text else None


def lookup(tool: Tool, others: Sequence[Tool]) -> Json | None:
    """For a tool that makes things, a listing of the same things that its own arguments are enough to call."""
    if _CREATES.isdisjoint(_words(tool.name)):
        return None
    key = send_key(tool) or {}
    candidates = [
        other
        for other in others
        if (other.contract.mode == "read" or looks_like_a_read(other)) and not _LISTS.isdisjoint(_words(other.name))
    ]
    for other in sorted(candidates, key=lambda other: len(_nouns(other) ^ _nouns(tool))):
        required = set(other.input.schema.get("required") or ())
        by_key = {key.get("argument"), *(("query", "q") if key else ())} & other.input.properties.keys()
        if _nouns(other) & _nouns(tool) and required - by_key <= tool.input.properties.keys():
            arguments = {name: f"{{{{ args.{name} }}}}" for name in sorted(required - by_key)}
            arguments |= {str(name): "{{ key }}" for name in sorted(by_key, key=str)[:1]}
            found = {"tool": other.name, "arguments": arguments, "matches": _listing(other)}
            return found if by_key else found | {"matches": _same_as_sent(tool, found["matches"]), "before": True}
    return None


def _listing(tool: Tool) -> str:
    for name, schema in member(member(tool.source, "outputSchema"), "properties").items():
        if isinstance(schema, dict) and schema.get("type") == "array" and name.isidentifier():
            return f"result.{name}"
    return "result"


def _same_as_sent(tool: Tool, listing: object) -> str:
    name = next((name for name in ("title", "name", "subject", "summary") if name in tool.input.properties), None)
    return f"{listing}.filter(it, it.{name} == args.{name})" if name else str(listing)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _nouns(tool: Tool) -> set[str]:
    words = _words(tool.name)
    verb = next((at for at, word in enumerate(words) if word in _READS | _CHANGES), -1)
    return {word.removesuffix("s") for word in words[verb + 1 :] or words[:verb]}
