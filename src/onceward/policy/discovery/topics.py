"""What a tool is about, going by its name."""

from dataclasses import dataclass
from functools import lru_cache

from onceward.policy.kinds.listing import MAX_NAME
from onceward.policy.kinds.words import name_words, word_set

_LISTING_VERBS = word_set("list ls search find query enumerate browse")
_READING_VERBS = _LISTING_VERBS | word_set("get read retrieve fetch show view lookup describe")
_MAKING_VERBS = word_set("create add new post insert make submit open send publish schedule register")
_WRITING_VERBS = word_set("write save store append put patch")
_VERBS = _READING_VERBS | _MAKING_VERBS | _WRITING_VERBS
# In a name that has no other verb, one of these names the thing that is made, as in `comment_issue`.
_VERBS_THAT_ARE_THINGS = word_set("comment commit review reply tag note message bookmark release")
# These make something only at the start of a name that has no other verb: `file_bug`, but not `file_read`.
_LEADING_MAKING_VERBS = word_set("book enqueue file invite issue log pay place raise record report request reserve")
# What these verbs make is often listed under a word of its own: `book_room` makes a booking.
_RESULTS = {"book": "booking", "invite": "invitation", "pay": "payment", "reserve": "reservation"}
_PREPOSITIONS = word_set("by for from in into of on to with")
_FILLERS = word_set("a an the all api mcp tool batch bulk multiple detail metadata info summary recent")
_IRREGULAR = {
    "alias": "alias",
    "aliases": "alias",
    "caches": "cache",
    "children": "child",
    "cookies": "cookie",
    "indices": "index",
    "movies": "movie",
    "people": "person",
    "statuses": "status",
}
_SPELLINGS = {"pr": "pull", "mr": "merge", "mail": "email", "repository": "repo", "msg": "message", "todo": "task"}


@dataclass(frozen=True, slots=True)
class Topic:
    thing: str
    """What the tool makes or reads, in the singular: `comment` for `add_issue_comment`. It may be empty."""
    nouns: frozenset[str]
    """The thing and the words that qualify it."""
    lists: bool
    """The name promises many objects, by its verb or by a plural."""
    makes_new: bool
    """Each call makes a new thing. A tool that appends or saves may change one that is there."""
    sends: bool
    """What it makes goes elsewhere, so a listing of such things may show only those that were received."""
    result: str | None
    """Another word for what it makes, which comes from its verb."""


def singular(word: str) -> str:
    if word in _IRREGULAR:
        word = _IRREGULAR[word]
    elif word.endswith("ies"):
        word = word[:-3] + "y"
    elif word.endswith(("ches", "shes", "sses", "xes")):
        word = word[:-2]
    elif not word.endswith(("ss", "us")):
        word = word.removesuffix("s")
    return _SPELLINGS.get(word, word)


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """A field's or an argument's name in snake case, so that `createdAt` and `created_at` are the same."""
    return "_".join(name_words(name[:MAX_NAME]))


def nouns_of(name: str) -> list[str]:
    return [singular(word) for word in plain_name(name).split("_")]


@lru_cache(maxsize=4096)
def topic_of(name: str, prefix: str) -> Topic:
    """`prefix` is the word, if any, with which all of the server's tools begin."""
    words = _without_request([word for word in plain_name(name).split("_") if word != prefix])
    verbs = [word for word in words if word in _VERBS][:1]
    leads_with_making_verb = not verbs and len(words) > 1 and words[0] in _LEADING_MAKING_VERBS
    if leads_with_making_verb:
        verbs = words[:1]
    rest = list(words)
    if verbs:
        rest.remove(verbs[0])
    makes_new = leads_with_making_verb or not _MAKING_VERBS.isdisjoint(verbs)
    if makes_new and "new" in rest:
        rest.remove("new")
    if verbs == ["get"] and len(rest) > 1 and rest[-1] == "list":
        rest.pop()  # `get_note_list` is about notes.
    rest = [word for word in rest if singular(word) not in _FILLERS]
    nouns = frozenset(singular(word) for word in rest if word not in _PREPOSITIONS)

    end = next((position for position, word in enumerate(rest) if word in _PREPOSITIONS), len(rest))
    thing = rest[end - 1] if end else ""
    if prefix and not thing:
        return topic_of(name, "")  # The prefix is the thing, as in `note_create` and `note_list`.
    if not verbs and rest and rest[0] in _VERBS_THAT_ARE_THINGS:
        thing = rest[0]
        makes_new = True
    lists = thing.endswith("s") or not _LISTING_VERBS.isdisjoint(words)
    sends = not {"send", "publish", "reply"}.isdisjoint(words)
    return Topic(singular(thing), nouns, lists, makes_new, sends, _RESULTS.get(verbs[0]) if verbs else None)


def _without_request(words: list[str]) -> list[str]:
    """Shorten "pull request" and "merge request" to one word, as many servers do in some of their names."""
    pairs = zip(["", *words], words, strict=False)
    return [word for earlier, word in pairs if not (earlier in ("pull", "merge") and singular(word) == "request")]
