"""Judge a tool by what its name, title and description say that it does.

The name's verb decides. The description chooses between a name's possible verbs, stands in when the name has none, and
overrules the name when it says that the tool creates something.
"""

import re
from dataclasses import dataclass, replace

from onceward.policy.kinds import nouns, phrases
from onceward.policy.kinds.finding import Finding, strongest
from onceward.policy.kinds.listing import Listing
from onceward.policy.kinds.phrases import Phrase
from onceward.policy.kinds.verbs import Rank, Verb
from onceward.policy.kinds.words import with_singulars, word_set

_NAME = "its name"
_DESCRIPTION = "its description"

UNKNOWN = Finding("create", "nothing says what it does")

_COMMAND_ARGUMENTS = word_set("command commands cmd script")
_CODE_ARGUMENTS = _COMMAND_ARGUMENTS | word_set("code sql")
_POSITION_ARGUMENTS = word_set("index idx position")
_RELATIVE_ARGUMENTS = word_set("by delta increment decrement adjustment steps")
_REPORTS = word_set("status history info details")
_WRITING = word_set("write save store")
_SEQUENCE_ITEMS = word_set("first last line lines row rows column columns")
# These verbs usually create, but in a user interface they open a tab, fill in a field or start a recording.
_INTERFACE_VERBS = word_set("attach launch new record start upload write")
_READ_TAGS = word_set("read readonly")
_REMOVALS = word_set("delete del remove rm drop close")

_SAME_IF_REPEATED = re.compile(
    r"\bcreates? (?:\w+ ){0,4}or (?:\w+ly )?(?:overwrite|replace|ensure)|\bsucceeds? silently", re.IGNORECASE
)
_MAKES_MEDIA = re.compile(r"\b(?:text|image) to (?:audio|music|sound|speech|video)\b")
_FILLS_A_TABLE = re.compile(r"\b(?:in)?to (?:\w+ ){0,3}table\b", re.IGNORECASE)
_BY_POSITION = re.compile(
    r"\b(?:(?:by|at) (?:its |the |a )?(?:given |specified )?(?:index|position)"
    r"|the (?:first|last|next|oldest|newest|top) (?:element|item|entry|member|message))\b",
    re.IGNORECASE,
)
_ONLY_READS = re.compile(r"\bread[- ]?only\b", re.IGNORECASE)
_SIDE_EFFECT = re.compile(
    r"\b(?:creates|deletes|removes|sends|clears|marks|consumes|claims|charges|starts|triggers|saves|writes|generates"
    r"|will (?:be )?(?:creat|delet|remov|send|clear|mark|charg|start|sav)\w+|as (?:read|seen)|side.effects?"
    r"|drains|dequeues|pops|purges|acknowledges|(?:is|are) (?:then )?(?:removed|deleted|cleared) (?:once|after|when)"
    r"|credits|for sale|if (?:it )?(?:does not|doesn't|not) exists?)\b",
    re.IGNORECASE,
)
# In a name, these suggest that reading uses something up, or that a second step follows it.
_MORE_THAN_A_READ = word_set("next new token lock otp and or then")


@dataclass(frozen=True, slots=True)
class Purpose:
    finding: Finding

    name_verb: str | None
    """The verb of the tool's name, if the finding rests on it."""


def judge_purpose(listing: Listing) -> Purpose:
    sentence = phrases.first_sentence(listing.description or listing.title)
    described = phrases.sentence_phrase(sentence)
    if described is None and listing.title:
        described = phrases.sentence_phrase(phrases.first_sentence(listing.title))
    named = _name_phrase(listing, described)

    if named:
        finding = _judge_name(listing, named, described, sentence)
    elif described:
        finding = _judge_description(described, sentence)
    else:
        finding = _judge_without_verb(listing, sentence)

    finding = adjust_to_tool(finding, listing, named or described)
    if finding.kind == "read" and finding.plain and _may_have_effects(listing, described, sentence):
        finding = replace(finding, plain=False)
    return Purpose(finding, named.verb.word if named else None)


def adjust_to_tool(finding: Finding, listing: Listing, phrase: Phrase | None) -> Finding:
    """Correct a verb's kind by what else the listing says about the tool."""
    verb = phrase.verb.word if phrase else None
    if _MAKES_MEDIA.search(" ".join(listing.name)) and verb == "convert":
        return Finding("create", "it makes sound or video")
    if verb == "load" and _FILLS_A_TABLE.search(listing.description):
        return Finding("create", "it loads rows into a table")
    if finding.kind == "read":
        return finding
    drives_interface = not nouns.INTERFACES.isdisjoint(listing.name) and "HTTP" not in listing.description
    may_be_a_gesture = finding.kind != "create" or verb is None or verb in _INTERFACE_VERBS
    if drives_interface and may_be_a_gesture:
        return Finding("act", "it drives a user interface")
    if finding.kind == "create" and "session" in listing.name and listing.has_argument(_COMMAND_ARGUMENTS):
        return Finding("act", "it runs a command in a session")
    if finding.kind == "create" and _SAME_IF_REPEATED.search(listing.description):
        return Finding("set", "its description says that it replaces or keeps what exists")
    if finding.kind == "set" and verb in _REMOVALS and _works_by_position(listing):
        return Finding("act", "it removes by position")
    if finding.kind == "set" and listing.has_argument(_RELATIVE_ARGUMENTS):
        return Finding("act", "it changes a value by an amount")
    return finding


def says_it_only_reads(listing: Listing) -> bool:
    return "readonly" in listing.name or bool(_ONLY_READS.search(listing.description))


def _name_phrase(listing: Listing, described: Phrase | None) -> Phrase | None:
    """Return the verb of the tool's name, or None if its words are better read as nouns."""
    candidates = phrases.name_phrases(listing.name)
    if not candidates:
        return None
    if candidates[0].verb.rank == Rank.ALWAYS_A_VERB:
        return candidates[0]
    if described and described.leads and (agreeing := _agreeing_phrase(candidates, described.verb)):
        return agreeing
    likeliest = phrases.likeliest(candidates)
    return None if _is_a_noun(likeliest, listing, described) else likeliest


def _agreeing_phrase(candidates: list[Phrase], described: Verb) -> Phrase | None:
    """Return the name's verb that is the description's verb, or else one of the same kind."""
    same_verb = [candidate for candidate in candidates if candidate.verb == described]
    same_kind = [candidate for candidate in candidates if candidate.verb.kind == described.kind]
    agreeing = same_verb or same_kind
    return phrases.likeliest(agreeing) if agreeing else None


def _is_a_noun(phrase: Phrase, listing: Listing, described: Phrase | None) -> bool:
    """Say whether a word of the name only looks like a verb, as in `upload_status` or `reddit_post`."""
    verb = phrase.verb
    opening = described.verb if described and described.leads else None
    described_as_read = opening is not None and opening.kind == "read" and opening.plain
    ends_with_information = not nouns.INFORMATION.isdisjoint(with_singulars(listing.name[-1:]))
    if verb.rank == Rank.ALWAYS_A_VERB:
        return False
    if verb.rank == Rank.USUALLY_A_VERB:
        return described_as_read and (ends_with_information or not phrase.leads)
    if phrase.leads and verb.kind == "create":
        # Missing a create costs the most, so a name such as `book_table` needs stronger evidence against it.
        described_as_change = opening is not None and opening.kind in ("set", "act")
        return described_as_read or described_as_change or listing.name[-1] in _REPORTS
    return described is not None or ends_with_information


def _judge_name(listing: Listing, named: Phrase, described: Phrase | None, sentence: list[str]) -> Finding:
    # When both use one verb, the description may give the object that the name leaves out, as in "Add two numbers".
    further_objects = described.objects if described and described.verb == named.verb else frozenset()
    if named.verb.word in _WRITING:
        further_objects |= with_singulars(listing.name)
    findings = [phrases.with_joined_verbs(named.judge(_NAME, further_objects), listing.name, _NAME)]

    # "Find and replace" shows that both words of `search_replace` are verbs.
    joined = phrases.joined_phrases(sentence)
    for phrase in joined:
        if phrase.verb != named.verb and (phrase.verb.word in listing.name or _adds_to_an_act(phrase, findings[0])):
            findings.append(phrase.judge(_DESCRIPTION))

    finding = strongest(findings)
    if described and described.leads and described.verb != named.verb:
        all_described = [described, *joined]
        creating = [phrase for phrase in all_described if _overrules(phrase, finding, all_described)]
        return strongest([finding, *(phrase.judge(_DESCRIPTION) for phrase in creating)])
    return finding


def _adds_to_an_act(phrase: Phrase, by_name: Finding) -> bool:
    """Say whether a further verb makes something lasting, as in "Split a bill and send the invoices"."""
    creates = phrase.verb.kind == "create" and phrase.verb.plain
    makes_something_lasting = not with_singulars(phrase.object_words[-1:]).isdisjoint(nouns.LASTING)
    return by_name.kind == "act" and creates and makes_something_lasting


def _overrules(phrase: Phrase, by_name: Finding, described: list[Phrase]) -> bool:
    """Say whether one of a description's verbs shows that the tool creates, whatever its name says."""
    finding = phrase.judge(_DESCRIPTION)
    if finding.kind != "create":
        return False
    is_lasting = not nouns.LASTING.isdisjoint(phrase.objects)
    if by_name.kind == "read" and by_name.plain:
        return phrase.leads and finding.plain and is_lasting
    if by_name.kind == "set" and any(other.verb.kind == "set" for other in described):
        return False  # Many updates are described as "Add or update ...".
    return finding.plain or (phrase.leads and is_lasting)


def _judge_description(described: Phrase, sentence: list[str]) -> Finding:
    finding = described.judge(_DESCRIPTION)
    if not described.leads:
        finding = replace(finding, plain=False)
    joined = [phrase.judge(_DESCRIPTION) for phrase in phrases.joined_phrases(sentence)]
    return strongest([finding, *(other for other in joined if other.kind != "read")])


def _judge_without_verb(listing: Listing, sentence: list[str]) -> Finding:
    if listing.tags & _READ_TAGS:
        return Finding("read", "the server tags it as a read")
    if says_it_only_reads(listing):
        return Finding("read", "it is described as read-only")
    if listing.has_argument(_COMMAND_ARGUMENTS):
        return Finding("act", "it takes a command to run")
    for source, words in ((_NAME, listing.name), (_DESCRIPTION, sentence)):
        if information := nouns.INFORMATION & with_singulars(words):
            return Finding("read", f'{source} has "{min(information)}" and no verb')
    return UNKNOWN


def _works_by_position(listing: Listing) -> bool:
    """Say whether the tool names its target by position, so that a repeat would hit the next one."""
    argument_endings = {argument.plain_name.rpartition("_")[2] for argument in listing.arguments if argument.required}
    takes_position = listing.has_argument(_POSITION_ARGUMENTS) or bool(argument_endings & _POSITION_ARGUMENTS)
    names_position = not _SEQUENCE_ITEMS.isdisjoint(listing.name)
    return takes_position or names_position or bool(_BY_POSITION.search(listing.description))


def _may_have_effects(listing: Listing, described: Phrase | None, sentence: list[str]) -> bool:
    """Say whether anything suggests that a tool which sounds like a read also changes something."""
    described_phrases = phrases.joined_phrases(sentence) + ([described] if described else [])
    name_verbs = [phrase.verb for phrase in phrases.name_phrases(listing.name)]
    return (
        any(phrase.judge(_DESCRIPTION).kind != "read" for phrase in described_phrases)
        or any(verb.kind != "read" and verb.rank == Rank.ALWAYS_A_VERB for verb in name_verbs)
        or not _MORE_THAN_A_READ.isdisjoint(listing.name)
        or "write" in listing.tags
        or listing.has_argument(_CODE_ARGUMENTS)
        or bool(_SIDE_EFFECT.search(listing.description))
    )
