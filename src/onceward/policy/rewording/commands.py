"""Compare shell commands and SQL statements."""

import re

from onceward.policy.kinds.words import word_set
from onceward.policy.rewording.change import Change
from onceward.policy.rewording.texts import compare_texts, name_other_things
from onceward.policy.rewording.words import MAX_SAMPLE, MAX_TEXT, TERM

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


def compare_commands(one: str, other: str) -> Change:
    """Case and punctuation matter in a command, and any word that is replaced makes it another command."""
    if max(len(one), len(other)) <= MAX_TEXT and one.rstrip("; \n").split() == other.rstrip("; \n").split():
        return Change.COSMETIC
    one, other = one[:MAX_SAMPLE], other[:MAX_SAMPLE]
    if one.count("\n") > 2 and not SQL.match(one):
        # A script can be rewritten as freely as a text.
        return compare_texts(one, other)
    if _only_inspects(one) != _only_inspects(other):
        return Change.CONFLICT
    if not (_CHANGE_OF_DIRECTORY.match(one) and _CHANGE_OF_DIRECTORY.match(other)):
        # A retry may spell out the directory that the first call took for granted.
        one, other = _CHANGE_OF_DIRECTORY.sub("", one), _CHANGE_OF_DIRECTORY.sub("", other)
    first_words, first_text = _command_parts(one)
    second_words, second_text = _command_parts(other)
    if first_words - second_words and second_words - first_words:
        return Change.CONFLICT
    shared = first_words & second_words
    # "python" and "python setup.py" share only the program. A script's name, such as "deploy.sh", says more than that.
    shares_only_program = len(shared) == 1 and "." not in min(shared)
    if shares_only_program and (first_words != second_words or bool(first_text) != bool(second_text)):
        return Change.CONFLICT
    return Change.CONFLICT if name_other_things(first_text, second_text) else Change.RELATED


def _only_inspects(command: str) -> bool:
    command = _HARMLESS_REDIRECTION.sub("", _QUOTATION.sub("", command))
    programs = {part.split()[0] for part in _SEPARATOR.split(command) if part.strip()}
    return ">" not in command and programs <= _INSPECTING_PROGRAMS


def _command_parts(command: str) -> tuple[set[str], str]:
    """Return the command's own words, and the free text that it quotes, such as a commit's message."""
    phrases = [quotation for quotation in _QUOTATION.findall(command) if " " in quotation]
    rest = _QUOTATION.sub(lambda quotation: "" if " " in quotation[0] else quotation[0], command)
    return set(TERM.findall(_COMMAND_EXTRAS.sub(" ", rest.casefold()).replace("/", " "))), " ".join(phrases)
