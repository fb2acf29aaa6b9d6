"""Compare shell commands and SQL statements."""

import re
from functools import cached_property
from typing import NamedTuple

from onceward.policy.kinds.words import word_set
from onceward.policy.rewording.change import Change
from onceward.policy.rewording.texts import Text, compare_texts, name_other_things
from onceward.policy.rewording.words import MAX_TEXT, TERM

SQL = re.compile(r"\s*(?:insert into|update \S+ set|delete from|create table|alter table|drop table) ", re.IGNORECASE)
_QUOTATION = re.compile(r""""[^"]*"|'[^']*'""")
# Flags, and the parts of a command line that only say how to run it or where its output goes.
_COMMAND_EXTRAS = re.compile(
    r"(?<!\S)-{0,2}(?:timeout|max-time|retry|retries)[ =]\d+\w?|(?<!\S)--?[a-z][\w-]*|\d?>&\d|\d?> ?/dev/null"
    r"|\| ?(?:tail|head|tee|cat)\b[^|;&]*|(?<![\w.-])(?:sudo|time|nohup|bash|sh|npx|run)\s|(?<=python)[\d.]+"
)
_CHANGE_OF_DIRECTORY = re.compile(r"\A\s*cd \S+ *(?:&&|;)")
_SEPARATOR = re.compile(r"[|;&\n]+")
_HARMLESS_REDIRECTION = re.compile(r"\d?>&\d|\d?> ?/dev/null")
# An agent runs these to find out what became of a command, so they often name the same files.
_INSPECTING_PROGRAMS = word_set("cat cd diff file grep head jobs less ls lsof pgrep ps rg sleep stat tail wc which")


class _Parts(NamedTuple):
    words: set[str]
    """The command's own words."""
    quoted: Text
    """The free text that it quotes, such as a commit's message."""


class Command:
    """A command, and what has been worked out about it."""

    def __init__(self, command: str) -> None:
        self.text = Text(command)
        self.spelling = tuple(command.rstrip("; \n").split()) if len(command) <= MAX_TEXT else None
        """What two commands have in common if they differ only in spacing. It is None if the command is too long."""
        self.is_script = self.text.sample.count("\n") > 2 and not SQL.match(self.text.sample)
        self.changes_directory = bool(_CHANGE_OF_DIRECTORY.match(self.text.sample))

    @cached_property
    def only_inspects(self) -> bool:
        command = _HARMLESS_REDIRECTION.sub("", _QUOTATION.sub("", self.text.sample))
        programs = {part.split()[0] for part in _SEPARATOR.split(command) if part.strip()}
        return ">" not in command and programs <= _INSPECTING_PROGRAMS

    @cached_property
    def parts(self) -> _Parts:
        return _parts(self.text.sample)

    @cached_property
    def parts_without_directory(self) -> _Parts:
        return _parts(_CHANGE_OF_DIRECTORY.sub("", self.text.sample))


def compare_commands(one: Command, other: Command) -> Change:
    """Case and punctuation matter in a command, and any word that is replaced makes it another command."""
    if one.spelling is not None and one.spelling == other.spelling:
        return Change.COSMETIC
    if one.is_script:
        # A script can be rewritten as freely as a text.
        return compare_texts(one.text, other.text)
    if one.only_inspects != other.only_inspects:
        return Change.CONFLICT
    if one.changes_directory and other.changes_directory:
        return _compare_parts(one.parts, other.parts)
    # A retry may spell out the directory that the first call took for granted.
    return _compare_parts(one.parts_without_directory, other.parts_without_directory)


def _compare_parts(first: _Parts, second: _Parts) -> Change:
    if not (first.words <= second.words or second.words <= first.words):
        return Change.CONFLICT
    shared = first.words & second.words
    # "python" and "python setup.py" share only the program. A script's name, such as "deploy.sh", says more than that.
    shares_only_program = len(shared) == 1 and "." not in min(shared)
    only_one_quotes = bool(first.quoted.sample) != bool(second.quoted.sample)
    if shares_only_program and (first.words != second.words or only_one_quotes):
        return Change.CONFLICT
    return Change.CONFLICT if name_other_things(first.quoted, second.quoted) else Change.RELATED


def _parts(command: str) -> _Parts:
    phrases = [quotation for quotation in _QUOTATION.findall(command) if " " in quotation]
    rest = _QUOTATION.sub(lambda quotation: "" if " " in quotation[0] else quotation[0], command)
    words = TERM.findall(_COMMAND_EXTRAS.sub(" ", rest.casefold()).replace("/", " "))
    return _Parts(set(words), Text(" ".join(phrases)))
