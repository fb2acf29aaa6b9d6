"""Which of a server's settings may be copied into a file that will be committed.

Secrets have no form to know them by, so only what is plainly something else is copied.
"""

import itertools
import os
import re
from pathlib import Path

_SECRET_NAME = re.compile(
    r"key|token|secret|passw|passphrase|pwd|auth|cred|cookie|session|signature|private|bearer|salt|header|hook|licen[sc]e"
    r"|(?<![a-z])(?:pass|pw|pat|pin|sig|dsn|code|jwt|otp|[pk])(?![a-z])",
    re.IGNORECASE,
)
# Words, small numbers and versions. A generated secret mixes cases or digits within a run, or runs longer.
_WORD = re.compile(r"[a-z]{1,20}|(?:[A-Z][a-z]{1,15}){1,4}|[A-Z]{1,12}|\d{1,5}|v\d{1,2}|(?:python|sqlite|s|utf)\d")
# After the name of a secret, the text around a variable can only be a scheme.
_SCHEME = re.compile(r"(?:[\w-]+: ?)?(?:bearer|token|basic)? ?", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"([\w.-]+)\s*[=:](?!//)")
_EQUATION = re.compile(r"([\w.-]+)=(?!=)(\S*)")
# A password can be any word under any name. So a named value is copied only if its form or its name shows what it is.
_SETTING = re.compile(r"true|false|yes|no|on|off|[\d.:]*|(?:\w+://|[a-z]:[\\/]|(?:~|\.{0,2})[\\/]).*", re.IGNORECASE)
_SETTING_NAME = re.compile(
    r"(?:.*[_.-])?(?:host|url|path|dir|directory|folder|file|config|repo|repository|region|level|mode|format|transport"
    r"|timezone|tz|lang|locale|encoding|toolsets|tools|model|version|node_env|email|address|recipients)"
    # What follows these options of npx, uvx, python, docker and the shells is the program, or is judged by itself.
    r"|-(?:[yimecv]|it)|--(?:yes|from|with|package|python|project|rm|init|env|volume|mount|network|name|pull)",
    re.IGNORECASE,
)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def is_public(name: str, text: str) -> bool:
    """`name` is the variable, header or option that the text is given for. The text has no variables left in it."""
    if not text or _exists(text):
        return True
    if is_secret_name(name):
        return bool(_SCHEME.fullmatch(text))
    if "://" in text and re.search(r"@|[?#].", text):
        return False
    if any(
        is_secret_name(found[1]) and not _SCHEME.fullmatch(text[found.end() :]) for found in _ASSIGNMENT.finditer(text)
    ):
        return False
    # A command line for a shell, `user:password`, JSON.
    words = text.split()
    if any(word.startswith("-") and is_secret_name(word) for word in words[:-1]) or re.search(r":\S*@|[{\"]", text):
        return False
    options = [pair for pair in itertools.pairwise(words) if pair[0].startswith("-")]
    if not all(itertools.starmap(_is_setting, [(name, text), *options, *_EQUATION.findall(text)])):
        return False
    return all(_WORD.fullmatch(run) or not run.isascii() for run in re.findall(r"[^\W_]+", text))


def _is_setting(name: str, text: str) -> bool:
    if not name.strip("-") or (name.startswith("-") and text.startswith("--")):
        return True  # Not the value of anything.
    return bool(_SETTING_NAME.fullmatch(name) or _SETTING.fullmatch(text) or _SCHEME.fullmatch(text))


def _exists(text: str) -> bool:
    """A file that is there, or a plainly named one in a folder that is. Pathlib would raise on some texts."""
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    plain = all(map(_WORD.fullmatch, re.findall(r"[^\W_]+", path.name)))
    in_folder = plain and len(path.parts) > 2 and os.path.isdir(path.parent)  # noqa: PTH112
    return path.is_absolute() and (os.path.exists(path) or in_folder)  # noqa: PTH110
