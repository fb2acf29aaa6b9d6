"""Find the main verb of a name or a description, and the kind that it has there."""

import re
from dataclasses import dataclass

from onceward.policy.kinds import nouns
from onceward.policy.kinds.finding import Finding, strongest
from onceward.policy.kinds.translations import detach_verbs, translate
from onceward.policy.kinds.verbs import VERBS, Rank, Verb, inflected_verb, kind_with_object
from onceward.policy.kinds.words import prose_words, with_singulars, word_set

_SENTENCE_END = re.compile(r"[.!?]\s|\n\s*\n|\n\s*(?:Args|Parameters|Returns):|\u3002")
_LEADING_LABEL = re.compile(r"\s*(?:\[[^\]]*\]|[^|\n]{1,30}\|)")
_PARENTHESES = re.compile(r"\([^()]*\)")
_COMMA = re.compile(r"[,/&]")

# Words that may come before a description's verb, as in "Use this tool when you need to send a message".
_PREAMBLE = word_set(
    """allow allows api be can endpoint enables for function helps if it lets me method need needs please should that
    this to tool use used user users using want wants when which will you batch bulk"""
)
_ARTICLES = word_set("a an the")
# A verb after one of these is not what the tool does. "t" is what remains of "don't".
_NOT_BEFORE_MAIN_VERB = word_set("not never no without cannot t before after")
_CONJUNCTIONS = word_set("and or then")

# A verb's object ends where one of these begins, so "add a comment with a label" adds a comment and not a label.
_OBJECT_ENDS = word_set("about and based by for from in into of on or that to using via which with")
_MAX_OBJECT_WORDS = 6


@dataclass(frozen=True, slots=True)
class Phrase:
    """A verb in its place."""

    verb: Verb
    object_words: list[str]

    leads: bool
    """The verb opens the name or the description."""

    @property
    def objects(self) -> frozenset[str]:
        return with_singulars(self.object_words)

    def judge(self, source: str, further_objects: frozenset[str] = frozenset()) -> Finding:
        """Return the phrase's kind. `source` opens the reason, and `further_objects` stand in for a missing object."""
        reason = f'{source} {"begins with" if self.leads else "has"} "{self.verb.word}"'
        # The last word says what the object is, so `send_test_email` sends an email and does not start a test.
        if self.verb.kind == "create" and self.verb.plain and with_singulars(self.object_words[-1:]) & nouns.LASTING:
            return Finding("create", reason, plain=True)
        with_object = kind_with_object(self.verb, self.objects) or kind_with_object(self.verb, further_objects)
        if with_object:
            kind, noun = with_object
            return Finding(kind, f'{reason}, with "{noun}"', plain=kind == "create" and noun in nouns.TRANSACTIONS)
        may_only_draw = self.verb.word == "create" and bool(self.objects & nouns.DRAWINGS)
        return Finding(self.verb.kind, reason, plain=self.verb.plain and not may_only_draw)


def name_phrases(words: list[str]) -> list[Phrase]:
    """Return every word of a name that may be its verb, in order."""
    phrases = []
    for position, word in enumerate(words):
        if word in VERBS:
            # The object follows the verb, unless the verb comes last, as in `issues_create`.
            objects = _object_words(words, position) if position + 1 < len(words) else words[:position]
            phrases.append(Phrase(VERBS[word], objects, leads=position == 0))
    return phrases


def likeliest(phrases: list[Phrase]) -> Phrase:
    """Choose a name's verb: the first of the best rank. Among words that may all be nouns, a create comes first."""
    best_rank = min(phrase.verb.rank for phrase in phrases)
    candidates = [phrase for phrase in phrases if phrase.verb.rank == best_rank]
    if best_rank == Rank.OFTEN_A_NOUN:
        return next((phrase for phrase in candidates if phrase.verb.kind == "create"), candidates[0])
    return candidates[0]


def with_joined_verbs(finding: Finding, words: list[str], source: str) -> Finding:
    """Weigh the other verbs of a name such as `find_and_replace`."""
    findings = [finding]
    for position, word in enumerate(words[:-1]):
        following = VERBS.get(words[position + 1])
        if word in _CONJUNCTIONS and following and following.rank != Rank.OFTEN_A_NOUN:
            findings.append(_phrase_at(words, position + 1, following, leads=False).judge(source))
        elif word in _CONJUNCTIONS and following and (following.plain or following.word in nouns.TRANSACTIONS):
            findings.append(Finding(following.kind, f'{source} has "{following.word}"'))
    return strongest(findings)


def first_sentence(text: str) -> list[str]:
    """Return the first sentence's words, without asides or a label such as "[beta]". A comma is read as "and"."""
    if label := _LEADING_LABEL.match(text):
        text = text[label.end() :]
    sentence = _SENTENCE_END.split(_PARENTHESES.sub(" ", text).strip(), maxsplit=1)[0]
    return translate(prose_words(detach_verbs(_COMMA.sub(" and ", sentence))))


def sentence_phrase(words: list[str]) -> Phrase | None:
    """Return the main verb of a sentence."""
    in_preamble = True
    previous = ""
    for position, word in enumerate(words):
        is_preamble = word in _PREAMBLE or word in _ARTICLES
        verb = None if is_preamble else inflected_verb(word)
        if verb and previous not in _NOT_BEFORE_MAIN_VERB and previous not in _ARTICLES:
            # Further into the sentence, a word that may be a noun needs a word such as "to" before it.
            surely_a_verb = verb.rank == Rank.ALWAYS_A_VERB or (verb.rank == Rank.USUALLY_A_VERB and word == verb.word)
            if in_preamble or surely_a_verb or previous in ("to", "that", "tool"):
                return _phrase_at(words, position, verb, leads=in_preamble)
        # The preambles of other languages are not listed, so their first known verb is taken to open the sentence.
        in_preamble = in_preamble and (is_preamble or word.endswith("ly") or not word.isascii())
        previous = word
    return None


def joined_phrases(words: list[str]) -> list[Phrase]:
    """Return the further verbs of a sentence such as "Checks the cart and places the order"."""
    phrases = []
    for position in range(1, len(words)):
        verb = inflected_verb(words[position]) if words[position - 1] in _CONJUNCTIONS else None
        if verb is None:
            continue
        has_article = not _ARTICLES.isdisjoint(words[position + 1 : position + 2])
        if verb.rank == Rank.ALWAYS_A_VERB or has_article:
            phrases.append(_phrase_at(words, position, verb, leads=False))
    return phrases


def _phrase_at(words: list[str], position: int, verb: Verb, *, leads: bool) -> Phrase:
    return Phrase(verb, _object_words(words, position), leads)


def _object_words(words: list[str], position: int) -> list[str]:
    objects: list[str] = []
    for word in words[position + 1 : position + 1 + _MAX_OBJECT_WORDS]:
        if word in _OBJECT_ENDS and objects:
            break
        objects.append(word)
    return objects
