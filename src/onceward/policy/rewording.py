"""Whether a call to a tool could be an earlier call to it, put in other words.

The arguments are compared field by field. A field's name, or failing that the shape of its value, says whether it is an
identifier, free text, a command or a setting, and each of those has its own comparison. `compare` then weighs what the
fields show. Work is bounded, so only a part of very large arguments is read, and those are never nearly identical.
"""

import json
import re
import zlib
from collections import Counter
from datetime import datetime
from decimal import Decimal
from enum import Enum, auto
from functools import lru_cache
from itertools import islice
from typing import Literal

from onceward.common.values import Json, dumps

Likeness = Literal["different", "possible_rewording", "nearly_identical"]
# The values under one path of names, as text. The items of a list share their list's path.
_Fields = dict[tuple[str, ...], list[str]]

_MAX_VALUES = 400
_MAX_CHANGED_FIELDS = 12
_MAX_TEXT = 8000
"""Longer texts are not checked for differences of form alone."""
_MAX_SAMPLE = 1000
"""How much of a text is read to find what it is about."""
_SHORT_TEXT = 300
"""Longer texts hold so many numbers that only those between the same two words are compared."""


class _Role(Enum):
    IDENTIFIER = auto()  # Says which thing, who, when or how much.
    CONTAINER = auto()  # Identifies a place that many unrelated writes share, such as a project.
    TEXT = auto()
    COMMAND = auto()
    LOCATOR = auto()  # Points into a web page, and can change while the element stays the same.
    SETTING = auto()  # May well be chosen otherwise on a retry.
    WORD = auto()  # A plain word under an unknown name, which could be any of these.


class _Change(Enum):
    COSMETIC = auto()
    MINOR = auto()  # Shows neither that the calls are about one thing, nor that they are not.
    RELATED = auto()
    UNRELATED = auto()
    CONFLICT = auto()  # Each call names something that the other does not.


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_NAMES_BY_ROLE = {
    _Role.SETTING: """timeout wait delay retry retries limit priority severity urgency format encoding mode style theme
        color colour font size width height type category label tag level scheme template layout visibility verbose
        force timezone locale language nonce timestamp token temperature seed emoji icon importance confidence""",
    _Role.CONTAINER: """project repo repository owner org organization workspace team board channel folder directory dir
        cwd database db schema table collection bucket namespace calendar list space site tenant region environment env
        parent session from sender author currency""",
    _Role.TEXT: """title subject body text message content description summary comment note reason memo prompt topic
        caption detail element markdown html question answer instruction explanation observation heading""",
    _Role.COMMAND: "command cmd sql statement argv",
    _Role.LOCATOR: "ref selector target xpath locator",
    _Role.IDENTIFIER: """id uid uuid key number sku email to cc bcc recipient phone user username customer account order
        invoice path file filename filepath url uri branch amount price total quantity date time start end due address
        symbol ticker assignee attendee""",
}
_ROLE_BY_NAME = {name: role for role, names in _NAMES_BY_ROLE.items() for name in names.split()}
# These endings leave the role to the word before them, as in `project_id` and `timeout_ms`.
_NAME_ENDINGS = _set_of("id key name slug ms seconds sec secs")
_PER_REQUEST_NAMES = _set_of("request trace correlation idempotency call")
_UNORDERED_NAMES = _set_of("labels tags to cc bcc recipients assignees attendees reviewers categories")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

_FILLERS = _set_of("a an the please kindly just now really very is are 了 的 请")
_COMMON_WORDS = _FILLERS | _set_of(
    """i you we he she it they me us my your our his her its their this that these those be been was were am has have
    had do does did will would can could should may to of in on at for from with by about as into and or but if so not
    no after before there here hi hello dear hey thanks regards s t
    de la le el les los en et y un una une der die das und ist"""
)
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")

# Thai, Lao, Myanmar, Khmer, Japanese, Chinese and Korean, in which spaces do not set each word apart.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+")
_OUTLINE_WORD = re.compile(rf"{_WORD.pattern}|[{_UNSPACED}]")
_PUNCTUATION = r""".,;:!?'"`*_()\[\]\-\u2010-\u2027\u3001\u3002\u300c\u300d\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"""
# A number keeps its sign and its decimal point. Symbols and emoji count as words.
_TOKEN = re.compile(rf"(?:(?<!\w)-)?\.?\d+(?:[.,:]\d+)*|{_WORD.pattern}|!=|[^\s{_PUNCTUATION}]")
# The letter in "Plan A", which is spelled out so that it is not dropped like the article.
_LETTER_A = re.compile(r"(?<=\w )A\b|\b[Aa]\b(?! \w)")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s)$")

_NUMBER = re.compile(r"[-+]?(?:0|[1-9]\d{0,40})(?:\.\d{1,40})?")
_IDENTIFIER_SHAPE = re.compile(r"(?=[!-~]*[\d@/_])[!-~]+|[\w-]+(?:\.\w+)+", re.ASCII)
# In free text: an address, a path, a file's name, a word or a number, or one character of a script without spaces.
_TERM = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:(?:[.@/-]|[,:](?=\d))[^\W{_UNSPACED}]+)*")
_ADDRESS_OR_FILE = re.compile(r"@|/.*/|\w\w\.[a-z]{2,4}$")
_DIGITS = re.compile(r"\d+")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}\b)")
_AFTERNOON = re.compile(r"\b(0?[1-9]|1[01])(:\d\d)? ?pm\b")
_PROPER_NAME = re.compile(r"\b(to|for|from|with|on|in|[Hh]i|[Hh]ello|[Dd]ear) ([A-Z][a-z]+)\b")
_TITLE_CASE = re.compile(r"(?!Hi |Hello |Dear )[A-Z]\w* [A-Z]")
_ANYWHERE = "anywhere"

_SQL = re.compile(r"\s*(?:insert into|update \S+ set|delete from|create table|alter table|drop table) ", re.IGNORECASE)
_QUOTATION = re.compile(r""""[^"]*"|'[^']*'""")
# Flags, and the parts of a command line that only say how to run it or where its output goes.
_COMMAND_EXTRAS = re.compile(
    r"(?<!\S)-{0,2}(?:timeout|max-time|retry|retries)[ =]\d+\w?|(?<!\S)--?[a-z][\w-]*|\d?>&\d|\d?> ?/dev/null"
    r"|\| ?(?:tail|head|tee|cat)\b[^|;&]*|\b(?:sudo|time|nohup|bash|sh|npx|run)\s|(?<=python)[\d.]+"
)


def compare(earlier: Json, later: Json) -> Likeness:
    """Compare the arguments of two calls to one tool, which are known not to be equal."""
    first, first_is_whole = _fields(earlier)
    second, second_is_whole = _fields(later)
    is_whole = first_is_whole and second_is_whole
    shared = [path for path in first if path in second]
    changed = [path for path in shared if first[path] != second[path]]

    changes: dict[tuple[str, ...], _Change] = {}
    for path in changed[:_MAX_CHANGED_FIELDS]:
        changes[path] = _compare_field(path[-1], first[path], second[path])
        if changes[path] is _Change.CONFLICT:
            return "different"

    read_everything = is_whole and len(changed) <= _MAX_CHANGED_FIELDS
    if read_everything and first.keys() == second.keys() and set(changes.values()) <= {_Change.COSMETIC}:
        return "nearly_identical"
    if _Change.UNRELATED not in changes.values() or _Change.RELATED in changes.values():
        return "possible_rewording"

    # Some text is about something else. The calls may still be one write, if they agree on what it is done to.
    agreed = [path for path in shared if changes.get(path, _Change.COSMETIC) is _Change.COSMETIC]
    roles = {_role(path[-1], first[path]) for path in agreed}
    return "different" if roles <= {_Role.CONTAINER, _Role.SETTING, _Role.WORD} else "possible_rewording"


def only_rewords_text(earlier: Json, later: Json) -> bool:
    """Whether two calls have the same fields, and differ only in free text that is about the same thing."""
    first, _ = _fields(earlier)
    second, _ = _fields(later)
    if first.keys() != second.keys():
        return False
    changed = [path for path in first if first[path] != second[path]]
    if any(_role(path[-1], first[path] + second[path]) is not _Role.TEXT for path in changed):
        return False
    changes = {_compare_field(path[-1], first[path], second[path]) for path in changed[:_MAX_CHANGED_FIELDS]}
    return _Change.RELATED in changes


def outline(arguments: Json) -> int:
    """Return a checksum of the arguments' words, by which the ledger finds calls that may be nearly identical."""
    given = {name: value for name, value in arguments.items() if value not in (None, "", [], {})}
    words = _OUTLINE_WORD.findall(dumps(given).replace("\\n", " ").casefold())
    essential = sorted([word for word in words if word not in _FILLERS])
    return zlib.crc32(" ".join(essential).encode(errors="replace"))


def _fields(arguments: Json) -> tuple[_Fields, bool]:
    """Flatten the arguments, leaving out what is null or empty. Also say whether all of them were read."""
    fields: _Fields = {}
    queue: list[tuple[tuple[str, ...], object]] = [((), arguments)]
    for path, raw in queue:
        value = _decoded(raw) if len(path) == 1 else raw
        room = _MAX_VALUES + 1 - len(queue)
        if isinstance(value, dict):
            queue += [((*path, name), item) for name, item in islice(value.items(), room)]
        elif isinstance(value, list):
            # An empty cell keeps its place in a row.
            queue += [(path, "~" if item in (None, "") else item) for item in value[:room]]
        elif value is not None and value != "":
            fields.setdefault(path, []).append(str(value))
    return fields, len(queue) <= _MAX_VALUES


def _decoded(value: object) -> object:
    """Some clients send a list or an object as a string of JSON."""
    if isinstance(value, str) and value.startswith(('["', "[{", '{"')) and len(value) <= _MAX_SAMPLE:
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def _role(name: str, values: list[str]) -> _Role:
    if role := _role_by_name(name[:60]):
        return role
    samples = [value[:200] for value in values]
    if all(sample.lower() in ("true", "false") for sample in samples):
        return _Role.SETTING
    if all(_SQL.match(sample) for sample in samples):
        return _Role.COMMAND
    if any(" " in sample.strip() or _UNSPACED_RUN.search(sample) for sample in samples):
        return _Role.TEXT
    if name == "name" or all(_IDENTIFIER_SHAPE.fullmatch(sample) for sample in samples):
        return _Role.IDENTIFIER
    return _Role.WORD


@lru_cache(maxsize=1024)
def _role_by_name(name: str) -> _Role | None:
    """The last word of a name says the most: `order_note` is a note, and `note_id` is an identifier."""
    *qualifiers, last = [word.lower() for word in _NAME_WORD.findall(name)] or [""]
    if qualifiers[:1] in (["max"], ["min"]):
        return _Role.SETTING
    if qualifiers and last in _NAME_ENDINGS:
        if qualifiers[-1] in _PER_REQUEST_NAMES and len(qualifiers) == 1:
            return _Role.SETTING
        role = _ROLE_BY_NAME.get(qualifiers[-1])
        if role is _Role.CONTAINER or (role is _Role.SETTING and last != "id"):
            return role
        # The name of a task or an event is a title, so its shape decides.
        is_title = last == "name" and role is not _Role.IDENTIFIER and qualifiers[-1] not in ("first", "last", "full")
        return None if is_title else _Role.IDENTIFIER
    return _ROLE_BY_NAME.get(last) or _ROLE_BY_NAME.get(last.removesuffix("s"))


def _compare_field(name: str, first: list[str], second: list[str]) -> _Change:
    if len(first) > 1 and Counter(first) == Counter(second):
        return _Change.COSMETIC if name.lower() in _UNORDERED_NAMES else _Change.RELATED
    role = _role(name, first + second)
    if role in (_Role.IDENTIFIER, _Role.CONTAINER):
        change = _compare_identifier_lists(first, second)
        return _Change.MINOR if role is _Role.CONTAINER and change is _Change.RELATED else change

    if role is _Role.COMMAND:
        return _compare_commands(_joined(first, " "), _joined(second, " "))
    # A bar counts as a word, so the items of a list stay apart.
    one, other = _joined(first, " | "), _joined(second, " | ")
    if role is _Role.LOCATOR:
        return _Change.UNRELATED
    if _differ_only_in_form(one, other):
        return _Change.COSMETIC
    if role is _Role.SETTING:
        return _Change.MINOR
    return _compare_texts(one[:_MAX_SAMPLE], other[:_MAX_SAMPLE])


def _joined(values: list[str], separator: str) -> str:
    return separator.join(value[: _MAX_TEXT + 1] for value in values)


def _compare_identifier_lists(first: list[str], second: list[str]) -> _Change:
    only_first, only_second = set(first) - set(second), set(second) - set(first)
    if not only_first or not only_second:
        return _Change.RELATED
    if len(first) != len(second):
        return _Change.CONFLICT
    changes = set()
    for one, other in zip(sorted(only_first, key=_sort_key), sorted(only_second, key=_sort_key), strict=False):
        changes.add(_compare_identifiers(one, other))
        if _Change.CONFLICT in changes:
            return _Change.CONFLICT
    return changes.pop() if len(first) == 1 else _Change.RELATED


def _sort_key(value: str) -> str:
    return value[:_MAX_SAMPLE].casefold()


def _compare_identifiers(one: str, other: str) -> _Change:
    if max(len(one), len(other)) > _MAX_SAMPLE:
        return _Change.CONFLICT
    one, other = one.strip(), other.strip()
    if _NUMBER.fullmatch(one) and _NUMBER.fullmatch(other):
        return _Change.COSMETIC if Decimal(one) == Decimal(other) else _Change.CONFLICT
    if one.casefold() == other.casefold():
        # Generated ids can differ in nothing but case.
        is_generated = one != other and "@" not in one and _DIGITS.search(one)
        return _Change.RELATED if is_generated else _Change.COSMETIC
    if change := _compare_times(one, other):
        return change

    # One may be a fuller form of the other: "#12" and "12", "notes/a.md" and "a.md", "Acme Ltd" and "Acme".
    shorter, longer = sorted((_TOKEN.findall(one.casefold()), _TOKEN.findall(other.casefold())), key=len)
    if " " in one or " " in other:
        is_fuller_form = set(shorter) <= set(longer)
    else:
        is_fuller_form = longer[-len(shorter) :] == shorter or longer == [*shorter, "/"]
    return _Change.RELATED if is_fuller_form else _Change.CONFLICT


def _compare_times(one: str, other: str) -> _Change | None:
    if one[4:5] != "-" or other[4:5] != "-":
        return None
    try:
        first, second = datetime.fromisoformat(one), datetime.fromisoformat(other)
    except ValueError:
        return None
    if first == second:
        return _Change.COSMETIC
    same_clock_time = first.replace(tzinfo=None) == second.replace(tzinfo=None)
    return _Change.RELATED if same_clock_time or one.startswith(other) or other.startswith(one) else _Change.CONFLICT


def _compare_commands(one: str, other: str) -> _Change:
    """Case and punctuation matter in a command, and any word that is replaced makes it another command."""
    if max(len(one), len(other)) <= _MAX_TEXT and one.rstrip("; \n").split() == other.rstrip("; \n").split():
        return _Change.COSMETIC
    one, other = one[:_MAX_SAMPLE], other[:_MAX_SAMPLE]
    if one.count("\n") > 2 and not _SQL.match(one):
        # A script can be rewritten as freely as a text.
        return _compare_texts(one, other)
    (first_words, first_text), (second_words, second_text) = _command_parts(one), _command_parts(other)
    if first_words - second_words and second_words - first_words:
        return _Change.CONFLICT
    shared = first_words & second_words
    # "python" and "python setup.py" share only the program. A script's name, such as "deploy.sh", says more than that.
    shares_only_program = len(shared) == 1 and "." not in min(shared)
    if shares_only_program and (first_words != second_words or bool(first_text) != bool(second_text)):
        return _Change.CONFLICT
    return _Change.CONFLICT if _name_other_things(first_text, second_text) else _Change.RELATED


def _command_parts(command: str) -> tuple[set[str], str]:
    """Return the command's own words, and the free text that it quotes, such as a commit's message."""
    phrases = [quotation for quotation in _QUOTATION.findall(command) if " " in quotation]
    rest = _QUOTATION.sub(lambda quotation: "" if " " in quotation[0] else quotation[0], command)
    return set(_TERM.findall(_COMMAND_EXTRAS.sub(" ", rest.casefold()).replace("/", " "))), " ".join(phrases)


def _differ_only_in_form(one: str, other: str) -> bool:
    if max(len(one), len(other)) > _MAX_TEXT:
        return False
    tokens = _essential_tokens(one)
    return bool(tokens) and tokens == _essential_tokens(other)


def _essential_tokens(text: str) -> list[str]:
    tokens = _TOKEN.findall(_LETTER_A.sub("Ay", text).casefold())
    return [token for token in tokens if token not in _FILLERS]


def _compare_texts(one: str, other: str) -> _Change:
    if _name_other_things(one, other):
        return _Change.CONFLICT
    fewer, more = sorted((_stems(one), _stems(other)), key=len)
    if not fewer or len(fewer) == 1 < len(more):
        # Too little is said to tell, as with "LGTM" against "Looks good to me".
        return _Change.RELATED if fewer & more else _Change.MINOR
    # One word in common links two short texts. Long ones share a few by chance.
    return _Change.RELATED if len(fewer & more) >= len(fewer) / 6 else _Change.UNRELATED


def _stems(text: str) -> set[str]:
    """The beginnings of the words that carry meaning, and each pair of characters in scripts without spaces."""
    text = text.casefold()
    stems = {_ENDING.sub("", word[:8])[:5] for word in set(_WORD.findall(text)) - _COMMON_WORDS}
    for run in _UNSPACED_RUN.findall(text):
        stems.update(run[start : start + 2] for start in range(max(1, len(run) - 1)))
    return stems


def _name_other_things(one: str, other: str) -> bool:
    """Say whether each text has an identifier, a number or a name where the other has another."""
    if not _places_of_new_names(one, other).isdisjoint(_places_of_new_names(other, one)):
        return True
    first, second = _mentions(one), _mentions(other)
    for place in first.keys() & second.keys():
        if place == _ANYWHERE:
            if first[place].isdisjoint(second[place]):
                return True
        elif first[place] - second[place] and second[place] - first[place]:
            return True
    return False


def _places_of_new_names(text: str, other: str) -> set[str]:
    """Return the words, such as "to" and "dear", that come before a name which the other text lacks."""
    if _TITLE_CASE.match(text):
        return set()
    names = _PROPER_NAME.findall(text[:_SHORT_TEXT])
    # Three letters are enough to match "Mon" with "Monday".
    return {before.lower() for before, name in names if name[:3] not in other}


def _mentions(text: str) -> dict[str, set[str]]:
    """Collect the numbers, addresses and files in a text by their place, which is the words beside them.

    A small number is compared only with one in the same place, because "2 days" can be reworded as "48 hours".
    """
    is_short = len(text) <= _SHORT_TEXT
    text = _AFTERNOON.sub(lambda time: f"{int(time[1]) + 12}{time[2] or ''}", text.casefold())
    terms = ["", *_TERM.findall(_THOUSANDS_SEPARATOR.sub("", text)), ""]
    mentions: dict[str, set[str]] = {}
    for before, term, after in zip(terms, terms[1:], terms[2:], strict=False):
        if term in _ORDINALS:
            values = {str(_ORDINALS.index(term) + 1)}
        elif term.isalpha():
            continue
        else:
            values = {term.rpartition("/")[2]} if _ADDRESS_OR_FILE.search(term) else _numbers_in(term)

        places = [f"between {before} {after}"]
        if is_short and before not in _COMMON_WORDS:
            places.append(f"after {before}" if before else f"before {after}")
        if is_short and any(len(value) >= 3 for value in values):
            places.append(_ANYWHERE)
        for place in places:
            mentions.setdefault(place, set()).update(values)
    return mentions


def _numbers_in(term: str) -> set[str]:
    """Leading zeros and a round ":00" or ".00" do not change a number."""
    runs = _DIGITS.findall(term)
    return {digits.lstrip("0") for digits in runs if digits.strip("0") or len(runs) == 1}
