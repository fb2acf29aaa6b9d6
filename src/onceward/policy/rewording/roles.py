"""Find the role of a field from its name, or else from the shape of its values."""

import re
from enum import Enum, auto
from functools import lru_cache

from onceward.policy.kinds.words import word_set
from onceward.policy.rewording.commands import SQL
from onceward.policy.rewording.words import UNSPACED_RUN

# Only this many characters of a name, and of a value, are read to find a role.
_NAME_SAMPLE = 60
_VALUE_SAMPLE = 200


class Role(Enum):
    IDENTIFIER = auto()  # Says which thing, who, when or how much.
    CONTAINER = auto()  # Identifies a place that many unrelated writes share, such as a project.
    TEXT = auto()
    COMMAND = auto()
    ELEMENT = auto()  # Describes an element of a web page in words.
    LOCATOR = auto()  # Points into a web page, and can change while the element stays the same.
    SETTING = auto()  # May well be chosen otherwise on a retry.
    WORD = auto()  # A plain word under an unknown name, which could be any of these.


IDENTIFYING_ROLES = (Role.IDENTIFIER, Role.CONTAINER)

_NAMES_BY_ROLE = {
    Role.SETTING: """timeout wait delay retry retries limit priority severity urgency format encoding mode style theme
        color colour font size width height type category label tag level scheme template layout visibility verbose
        force timezone locale language nonce timestamp token temperature seed emoji icon importance confidence""",
    Role.CONTAINER: """project repo repository owner org organization workspace team board channel folder directory dir
        cwd database db schema table collection bucket namespace calendar list space site tenant region environment env
        parent session from sender author currency""",
    Role.TEXT: """title subject body text message content description summary comment note reason memo prompt topic
        caption detail markdown html question answer instruction explanation observation heading""",
    Role.COMMAND: "command cmd sql statement argv",
    Role.ELEMENT: "element",
    Role.LOCATOR: "ref selector target xpath locator",
    Role.IDENTIFIER: """id uid uuid key number sku email to cc bcc recipient phone user username customer account order
        invoice path file filename filepath url uri branch amount price total quantity date time start end due address
        symbol ticker assignee attendee payee payer beneficiary receiver destination iban wallet contact member employee
        vendor supplier merchant company client patient student guest product""",
}
_ROLE_BY_NAME = {name: role for role, names in _NAMES_BY_ROLE.items() for name in names.split()}
# These endings leave the role to the word before them, as in `project_id` and `timeout_ms`.
_NAME_ENDINGS = word_set("id key name slug ms seconds sec secs")
_PER_REQUEST_NAMES = word_set("request trace correlation idempotency call")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_IDENTIFIER_SHAPE = re.compile(r"(?=[!-~]*[\d@/_])[!-~]+|[\w-]+(?:\.\w+)+", re.ASCII)


def role_of(name: str, values: list[str]) -> Role:
    if role := role_by_name(name):
        return role
    samples = [value[:_VALUE_SAMPLE] for value in values]
    if all(sample.lower() in ("true", "false") for sample in samples):
        return Role.SETTING
    if all(SQL.match(sample) for sample in samples):
        return Role.COMMAND
    if any(" " in sample.strip() or UNSPACED_RUN.search(sample) for sample in samples):
        return Role.TEXT
    if name == "name" or all(_IDENTIFIER_SHAPE.fullmatch(sample) for sample in samples):
        return Role.IDENTIFIER
    return Role.WORD


def role_by_name(name: str) -> Role | None:
    return _role_by_short_name(name[:_NAME_SAMPLE])


@lru_cache(maxsize=1024)
def _role_by_short_name(name: str) -> Role | None:
    """The last word of a name says the most: `order_note` is a note, and `note_id` is an identifier."""
    *qualifiers, last = [word.lower() for word in _NAME_WORD.findall(name)] or [""]
    if qualifiers[:1] in (["max"], ["min"]):
        return Role.SETTING
    if qualifiers and last in _NAME_ENDINGS:
        if qualifiers[-1] in _PER_REQUEST_NAMES and len(qualifiers) == 1:
            return Role.SETTING
        role = _ROLE_BY_NAME.get(qualifiers[-1])
        if role is Role.CONTAINER or (role is Role.SETTING and last != "id"):
            return role
        # The name of a task or an event is a title, so its shape decides.
        is_title = last == "name" and role is not Role.IDENTIFIER and qualifiers[-1] not in ("first", "last", "full")
        return None if is_title else Role.IDENTIFIER
    return _ROLE_BY_NAME.get(last) or _ROLE_BY_NAME.get(last.removesuffix("s"))
