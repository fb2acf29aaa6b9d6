"""Choosing, from a server's listing, the read tools that may show what a write tool makes."""

from collections.abc import Sequence
from dataclasses import dataclass

from onceward.common.values import Json
from onceward.policy.discovery import arguments
from onceward.policy.discovery.topics import Topic, nouns_of, plain_name, topic_of
from onceward.policy.kinds.listing import read_arguments

# The other words under which servers list a thing.
_LISTED_AS = {
    "commit": {"log", "history"},
    "message": {"history", "conversation"},
    "reply": {"comment", "message"},
    "entity": {"graph", "node"},
    "relation": {"graph"},
    "observation": {"graph", "node"},
}


@dataclass(frozen=True, slots=True)
class Candidate:
    """A read tool, and how it bears on a write tool."""

    source: Json
    """The read tool as its server lists it."""
    thing: str
    """What the write makes."""
    makes_new: bool
    """The write always makes a new object, so it had no effect if there is none."""
    reads_parent: bool
    """It reads the object that the write adds to, such as the issue of a comment."""
    lists_all: bool
    """By its name it lists every such thing, and not just some sort of them."""
    distance: tuple[bool, bool, bool, int]
    """Candidates are tried in the order of this."""

    @property
    def name(self) -> str:
        return str(self.source["name"])


def for_write(write: Json, tools: Sequence[Json]) -> list[Candidate]:
    """Return the tools that are about the same thing and whose required arguments the write may supply, best first.

    Whether each one only reads is for the caller to check.
    """
    tools = [tool for tool in tools if isinstance(tool.get("name"), str)]
    prefix = _common_prefix(tools)
    made = topic_of(write["name"], prefix)
    if not made.thing:
        return []
    made_from = _argument_nouns(write)
    found = []
    for tool in tools:
        read = topic_of(tool["name"], prefix)
        is_same_thing = read.thing == made.thing or read.thing in _LISTED_AS.get(made.thing, ())
        reads_parent = not is_same_thing and not read.lists and read.thing in made.nouns | made_from
        if tool["name"] == write["name"] or not (is_same_thing or reads_parent):
            continue
        if not arguments.may_be_filled(tool, write, needs_some=reads_parent):
            continue
        lists_all = is_same_thing and _lists_all(made, made_from, read, _argument_nouns(tool))
        distance = (reads_parent, arguments.needs_query(tool), not read.lists, len(read.nouns ^ made.nouns))
        found.append(Candidate(tool, made.thing, made.makes_new, reads_parent, lists_all, distance))
    return sorted(found, key=lambda candidate: candidate.distance)


def _lists_all(made: Topic, made_from: set[str], read: Topic, read_with: set[str]) -> bool:
    """`list_starred_notes` may leave out a new note, and `list_notes` may leave out what `create_draft_note` makes."""
    read_is_narrower = read.nouns - {read.thing} - made.nouns - made_from
    write_is_special = made.nouns - {made.thing} - read.nouns - read_with
    return not (read_is_narrower or write_is_special or made.sends)


def _argument_nouns(tool: Json) -> set[str]:
    return {noun for argument in read_arguments(tool.get("inputSchema")) for noun in nouns_of(argument.name)}


def _common_prefix(tools: Sequence[Json]) -> str:
    first_words = {plain_name(tool["name"]).partition("_")[0] for tool in tools}
    return first_words.pop() if len(first_words) == 1 else ""
