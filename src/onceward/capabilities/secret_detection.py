"""Deciding which of a server's settings may be copied into a file that is likely to be committed.

A secret can look like anything, so the question is turned around: a value is copied only if it is plainly something
else, such as a path, a flag or a few ordinary words.
"""

import itertools
import os
import re
from pathlib import Path

from onceward.policy.secret_names import might_be_secret_name, words_of

# A word, a small number or a version. A generated secret is longer than these, or mixes cases and digits.
_ORDINARY_WORD = re.compile(
    r"[a-z]{1,20}|(?:[A-Z][a-z]{1,15}){1,4}|[A-Z]{1,12}|\d{1,5}|v\d{1,2}|(?:python|sqlite|s|utf)\d"
    r"|\d{2,4}x\d{2,4}"
)
# An option's name in any style: `-H`, `--read-only`, `--log_level`, `--executablePath`, `--baseURL` or `--http2`.
_OPTION_NAME = r"-[A-Za-z]|--?[a-z][a-z-]*+|--[a-z]++\d?(?:[-_.][a-z]++\d?|[A-Z][a-z]++|[A-Z]{2,5}(?![A-Z])){0,8}"
_OPTION_IN_TEXT = re.compile(rf"(?<!\S)(?:{_OPTION_NAME})(?![^\s=])")
_LETTERS_AND_DIGITS = re.compile(r"[^\W_]+")
# What remains of a value such as `Authorization: Bearer ${TOKEN}` once the variable has been taken out.
_AUTH_SCHEME_ONLY = re.compile(r"(?:[\w-]+: ?)?(?:bearer|token|basic)? ?", re.IGNORECASE)
# The start of `name=value` or `name: value`, but not of a URL.
_ASSIGNED_NAME = re.compile(r"([\w.-]+)\s*[=:](?!//)")
# `name=value`, but not a pinned version such as `package==1.0`.
_NAME_AND_VALUE = re.compile(r"([\w.-]+)=(?!=)(\S*)")
# In a URL, a user, a query or a fragment.
_URL_EXTRAS = re.compile(r"@|[?#].")
# `user:password@host`, or JSON, which could hold anything.
_LOGIN_OR_JSON = re.compile(r":\S*@|[{\"]")
# Values that are harmless under any name: a boolean, a number, an address, a URL or a path.
_HARMLESS_VALUE = re.compile(
    r"true|false|yes|no|on|off|[\d.:]*|(?:\w+://|[a-z]:[\\/]|(?:~|\.{0,2})[\\/]).*", re.IGNORECASE
)
# Names whose values are ordinary settings.
_HARMLESS_NAME = re.compile(
    r"(?:.*[_.-])?(?:host|url|path|dir|directory|folder|file|config|repo|repository|region|level|mode|format|transport"
    r"|timezone|tz|lang|locale|encoding|toolsets|tools|model|version|node_env|email|address|recipients"
    r"|browser|channel|device|viewport|size|caps|features|provider|type|timeout|language|endpoint|output|tier)"
    # Options of npx, uvx, python, docker and the shells. What follows one of them is the program to run, or a text
    # such as `NAME=value` that the other rules examine.
    r"|-(?:[yimecv]|it)|--(?:yes|from|with|package|python|project|rm|init|env|volume|mount|network|name|pull)",
    re.IGNORECASE,
)


def is_plain_option(argument: str) -> bool:
    """Whether an argument is certainly an option's name, and not a secret that happens to begin with a dash."""
    return bool(re.fullmatch(_OPTION_NAME, argument))


def is_safe_to_copy(name: str, text: str) -> bool:
    """Whether `text` is plainly not a secret.

    `name` is the variable, header or option that the text is the value of, and is empty if there is none. References
    to variables must already have been removed from the text.
    """
    if not text or _is_local_path(text):
        return True
    if might_be_secret_name(name):
        return bool(_AUTH_SCHEME_ONLY.fullmatch(text))
    if _may_embed_a_secret(text):
        return False
    if not all(_is_harmless_setting(*setting) for setting in _named_values(name, text)):
        return False
    words = _LETTERS_AND_DIGITS.findall(_OPTION_IN_TEXT.sub("", text))
    # Generated secrets are ASCII, so a word with other letters is taken for a word of another language.
    return all(_ORDINARY_WORD.fullmatch(word) or not word.isascii() for word in words)


def _may_embed_a_secret(text: str) -> bool:
    """Whether the text is a URL, a connection string or a command line with a place for a secret in it."""
    if "://" in text and _URL_EXTRAS.search(text):
        return True
    if _LOGIN_OR_JSON.search(text):
        return True
    for assignment in _ASSIGNED_NAME.finditer(text):
        rest = text[assignment.end() :]
        if might_be_secret_name(assignment[1]) and not _AUTH_SCHEME_ONLY.fullmatch(rest):
            return True
    # An option such as `--token` matters only if a value follows it, so the last word is not examined.
    return any(word.startswith("-") and might_be_secret_name(word) for word in text.split()[:-1])


def _named_values(name: str, text: str) -> list[tuple[str, str]]:
    """List the text under its own name, and then each `--option value` and `name=value` inside it."""
    options = [(word, following) for word, following in itertools.pairwise(text.split()) if word.startswith("-")]
    return [(name, text), *options, *_NAME_AND_VALUE.findall(text)]


def _is_harmless_setting(name: str, value: str) -> bool:
    """A password can be any word under any name, so either the name or the form of a value must show what it is."""
    has_no_name = not name.strip("-")
    is_next_option = name.startswith("-") and value.startswith("--")
    if has_no_name or is_next_option:
        return True
    # The last word of a name such as `--logLevel` is found only once it has been split.
    has_harmless_name = _HARMLESS_NAME.fullmatch(name) or _HARMLESS_NAME.fullmatch("_".join(words_of(name)))
    return bool(has_harmless_name or _HARMLESS_VALUE.fullmatch(value) or _AUTH_SCHEME_ONLY.fullmatch(value))


def _is_local_path(text: str) -> bool:
    """Whether the text is the absolute path of an existing file, or of a plainly named file in an existing folder."""
    # `os.path` is used because pathlib raises on some texts, such as very long ones.
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    if not path.is_absolute():
        return False
    if os.path.exists(path):  # noqa: PTH110
        return True
    plainly_named = all(_ORDINARY_WORD.fullmatch(word) for word in _LETTERS_AND_DIGITS.findall(path.name))
    # The root folder does not count, since any secret that begins with a slash would be a file in it.
    return plainly_named and len(path.parts) > 2 and os.path.isdir(path.parent)  # noqa: PTH112
