"""Finding secrets in free text, such as a command line, a file, a URL or an error.

The time taken grows no faster than the text. To keep it so, every pattern here begins with fixed characters, and each
repetition is either bounded or is never given back (`*+`, `++`) and is followed by nothing that can fail. That also
lets `_search` take a long text in pieces.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from onceward.common.long_texts import remembered
from onceward.policy import secret_commands, secret_names

HIDDEN = "[redacted]"
# A value that turns out to be no secret is searched for further names, unless it is longer than this.
_MAX_REREAD = 200
# No other thread runs while a pattern is searched for, so one search covers only this many places where it may start.
_PIECE = 65_536
# Whether a pattern matches at a place is decided within this many characters from there.
_MAX_DECIDING_LENGTH = 4096


class Span(NamedTuple):
    """Where a secret is in a text."""

    start: int
    end: int


def _any_word(words: Iterable[str]) -> str:
    """Return a pattern for any of the words. Grouping them by their first letter makes it twice as fast."""
    groups = groupby(sorted(words), key=lambda word: word[0])
    return "|".join(f"{letter}(?:{'|'.join(word[1:] for word in group)})" for letter, group in groups)


# Tokens whose issuers mark them with a prefix. The lengths are lower than the real ones, so that a token that has been
# cut short is still found. Randomness alone is no sign of a secret, since hashes and ids look random too. A
# prefix that often occurs by chance, in a word or in base64, looks behind itself to check that it begins a word.
_TOKEN_FORMATS = {
    "GitHub": r"gh[pousr]_[A-Za-z0-9]{8}\w*+|github_pat_\w{20,}+",
    "GitLab": r"gl(?:pat|dt|rt|cbt|ptt|ft|oas|soat|agent)-[\w-]{16}[\w.-]*+",
    "AWS": r"A(?:KIA|SIA)[A-Z0-9]{12,16}(?![A-Za-z0-9])",
    "Google": r"AIza(?<![A-Za-z0-9+/]AIza)[\w-]{30,}+|ya29\.[\w.-]{20,}+|GOCSPX-[\w-]{20,}+",
    "Stripe": r"sk_(?:live|test)_[A-Za-z0-9]{8,}+|rk_(?:live|test)_[A-Za-z0-9]{8,}+|whsec_[A-Za-z0-9+/=]{16,}+",
    "Anthropic, OpenAI": r"sk-(?<![a-mo-z]sk-)(?:(?:ant|proj|svcacct|admin|or)-[\w-]{16,}+|[A-Za-z0-9]{20,}+)",
    "Other model providers": r"hf_(?<![A-Za-z0-9]hf_)[A-Za-z0-9]{30,}+|gsk_[A-Za-z0-9]{40,}+|xai-[A-Za-z0-9]{40,}+",
    "Slack": r"xox[abeprs]-[A-Za-z0-9-]{10,}+|xapp-\d-[A-Za-z0-9-]{10,}+",
    "Package registries": r"npm_[A-Za-z0-9]{30,}+|pypi-AgE[\w-]{30,}+|dckr_pat_[\w-]{20,}+",
    "Atlassian, Linear, Notion": r"ATATT3[\w=-]{30,}+|lin_api_[A-Za-z0-9]{30,}+|ntn_[A-Za-z0-9]{30,}+",
    "SendGrid": r"SG\.[\w-]{22}\.[\w-]{20,}+",
    "Shopify, Supabase": r"shp(?:at|ca|pa|ss)_[0-9a-f]{32}|sbp_[0-9a-f]{40}|sb_secret_[\w-]{20,}+",
    "DigitalOcean, Databricks": r"do[por]_v1_[0-9a-f]{64}|dapi[0-9a-f]{32}",
    "Vault, Grafana, Sentry": r"hv[sb]\.[\w-]{24,}+|glsa_\w{32,}+|sntry[su]_[\w+/=]{32,}+",
    "age": r"AGE-SECRET-KEY-1[A-Z0-9]{20,}+",
    # Page tokens are often JSON in base64 too, but have no full stop followed by more of it.
    "JSON Web Token": r"eyJ(?<![\w-]eyJ)[\w-]{10,2000}+\.(?:eyJ|\.)[\w.-]*+",
    # A key with no last line has been cut short, and is hidden to the end of the text.
    "Private key": r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?:[^-]++|-(?!----END ))*+[A-Z0-9 -]{0,50}",
}
_TOKEN = re.compile("|".join(_TOKEN_FORMATS.values()), re.ASCII)

# Places that hold a secret of no particular form. Each pattern's group is the secret.
_ARGUMENT = r"""["']?((?<=")[^"\n]{1,200}+|(?<=')[^'\n]{1,200}+|[^\s"'-][^\s"']{0,200}+)"""
_PLACES = (
    # A URL's password, which may itself contain `@`, or a long token in place of its user.
    r"""://[^\s/:@"]{0,200}+:([^\s/"]{1,500})@""",
    r"://([A-Za-z0-9_-]{24,500}+)@",
    r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]{16,}+)",
    r"/api/webhooks/\d{1,30}+/([\w-]{30,}+)",
    r"/bot\d{6,12}:([\w-]{30,}+)",
    r"Bearer (?=[A-Za-z_.-]{0,40}+\d)([\w.~+/=-]{12,}+)",
    r"""curl [^\n|;]{0,300}?(?<= )(?:-u ?|--user[ =])["']?[^\s:]{0,100}+:([^\s"']++)""",
    rf"mysql\w{{0,8}} [^\n|;]{{0,200}}?(?<= )-p{_ARGUMENT}",
    rf"sshpass -p ?{_ARGUMENT}",
    rf"login [^\n|;]{{0,200}}?(?<= )-p {_ARGUMENT}",
    rf"redis-cli(?= )[^\n|;]{{0,200}}?(?<= )-a {_ARGUMENT}",
    rf"mongo\w{{0,7}}(?= )[^\n|;]{{0,200}}?(?<= )-p {_ARGUMENT}",
    # The password in a connection string of Go's MySQL driver, and in the input of `chpasswd`.
    r":([^\s:@]{1,100}+)@(?:tcp|unix)\(",
    r""":([^\s:"'|]{1,100}+)["']? ?\| ?(?:sudo )?chpasswd""",
    r"IDENTIFIED (?:WITH \w{1,40} )?BY '([^'\n]{1,200}+)",
    r"identified (?:with \w{1,40} )?by '([^'\n]{1,200}+)",
    # A filled field in a snapshot of a web page.
    r'textbox "[^"\n]{0,40}?[Pp]assword[^"\n]{0,40}+"(?: \[[\w=]{1,20}\]){0,5}: ([^\n]++)',
)
_PLACE = re.compile("|".join(_PLACES))

# The start of an SQL `INSERT`, with its list of columns. In its rows, a piece is a quoted text or one of `(),;`.
_INSERT = re.compile(r"(?:INSERT|insert) (?i:into) [^\s(]{1,200}+\s{0,20}+\(([^()]{1,2000}+)\)\s{0,20}+(?i:values)")
_ROW_PIECE = re.compile(r"'((?:[^']++|'')*+)'?|[(),;]")

# The end of what may be a secret's name, and what joins it to a value. It is searched for in lowercase text.
_NAME_WORDS = _any_word((*secret_names.LAST_WORDS, *secret_names.SIGNED_URL_PARAMETERS))
_NAME_WORD = re.compile(_NAME_WORDS)
# A name and its value may each have a label, as in `"name": "API_KEY", "value": ...` and `--name API_KEY --value ...`.
_VALUE_LABEL = r"""(?:\\?["'])?(?:,?\s{1,40}+|,)(?:(?:\\?["'])?value(?:\\?["'])? ?[:=] ?|--value[ =])"""
_NAME_END = re.compile(
    rf"(?:{_NAME_WORDS})[a-z0-9_-]{{0,20}}+"
    rf"(?P<joint>{_VALUE_LABEL}|"
    r"""(?:\\?["'])?\]?[ \t]{0,20}+(?::=|=>|=(?!=)|:(?!:))[ \t]{0,20}+|>| is:? | )"""
)
# The start of a name is found by matching the text before its end backwards.
_NAME_CHARACTERS = re.compile(r"[\w.-]*")
# These are read backwards too: the first word of "recovery code", and a command such as `npm config set NAME VALUE`.
_WORD_BEFORE = re.compile(r" \w{1,20}")
_SETTING_COMMAND = re.compile(r"[:/\w.]{0,60} (?:[a-z-]{1,20}-- )?(?:x?tes|gifnoc|VNE)\b")
_BODY_OPTION = re.compile(r"(?:--body|-b)[ =]")
_QUOTED = re.compile(r"""\\"((?:[^\\\n]|\\[^"\n])*+)|"((?:[^"\\\n]|\\.)*+)|'([^'\n]*+)""")
_SCHEME = re.compile(r"(?:bearer|basic|token|digest|apikey|bot) +", re.IGNORECASE)
# An unquoted value ends at a space or a quote, and also where a line break has been spelled out as `\n`.
_UNQUOTED = re.compile(r"""(?:[^\s"'`\\]|\\[^nr"])*+""")
_QUERY_VALUE = re.compile(r"""[^\s"'`\\&#<>)]*+""")
_ELEMENT_TEXT = re.compile(r"[^<\s]{1,500}+(?=</)")
_FIRST_COOKIE = re.compile(r"[\w.-]{1,100}+=")
_REST_OF_HEADER = re.compile(r"""[^\r\n"'\\]*+""")
_END_OF_LINE = re.compile(r"[ \t]{0,20}(?:[\r\n]|\\n|$)")
# What stands in a secret's place without being one: a variable, a template, a mask or a word for a type or for nothing.
_PLACEHOLDER = re.compile(
    r"\$[A-Z_][A-Z0-9_]*|\$[{(].*|\{\{.*|\{\w*\}?|%s|%\w+%|\$\d|<[\w -]+>|\W*|\[redacted.*"
    r"|(?i:true|false|null|none|nil|undefined|yes|no|str|string|int|bool|boolean|required|optional|include|same-origin)"
)
# In a program: a call or an index such as `os.environ[`, and a variable, attribute or type such as `self.password`.
_CALL = re.compile(r"(?:[A-Za-z_][\w.]*+)?[(\[]")
_IDENTIFIER = re.compile(r"[A-Za-z_.]++")
_PROSE = re.compile(r"[A-Za-z][a-z]*+[.,:;]?")
_URL_OR_PATH = re.compile(r"(?:https?:/|~|\.)?(?:/[a-z._-]{1,30}\d?){2,12}/?")


# A step's arguments are searched by the indexer, by the eraser, and for every page or list that shows the step.
@remembered
def find_by_context(text: str) -> Iterator[Span]:
    """Find the secrets that are known only by what stands before them, as in `password=...`."""
    for match in _find_all(_PLACE, text):
        group = match.lastindex or 0
        if not _PLACEHOLDER.fullmatch(match[group]):
            yield Span(*match.span(group))
    yield from _inserted_secrets(text)
    if secret_commands.may_be_in(text):
        yield from _stored_secrets(text)
    # This one letter becomes two in lowercase, which would shift every position after it.
    lowercase = text.replace("İ", "I").lower()
    position = 0
    while name_end := _search(_NAME_END, lowercase, position):
        position = name_end.end()
        if value := _value_after(text, name_end.start("joint"), name_end["joint"]):
            span, is_secret = value
            position = max(position, span.end)
            if is_secret:
                yield span


def _stored_secrets(text: str) -> Iterator[Span]:
    position = 0
    while command := _search(secret_commands.START, text, position):
        position = secret_commands.end_of(text, command)
        for start, end in secret_commands.values(text, command, position):
            if not stands_for_a_secret(text[start:end]):
                yield Span(start, end)


def _inserted_secrets(text: str) -> Iterator[Span]:
    """Find the texts that SQL puts in a secret's column, as in `INSERT INTO users (name, password) VALUES (...)`."""
    position = 0
    while insert := _search(_INSERT, text, position):
        position = insert.end()
        columns = enumerate(insert[1].split(","))
        min_lengths = {number: secret_names.min_secret_length(name.strip()) for number, name in columns}
        if not any(min_lengths.values()):
            continue
        depth = column = 0
        for piece in _ROW_PIECE.finditer(text, position):
            position = piece.end()
            match piece[0]:
                case ";":
                    break
                case "(":
                    depth += 1
                case ")":
                    depth -= 1
                case "," if depth == 0:
                    column = 0
                case "," if depth == 1:
                    column += 1
                case ",":
                    pass  # It separates the arguments of a function, as in `crypt('...', salt)`.
                case _:
                    min_length = min_lengths.get(column)
                    if depth > 0 and min_length and len(piece[1]) >= min_length and not stands_for_a_secret(piece[1]):
                        yield Span(*piece.span(1))


def may_have_a_name(text: str) -> bool:
    """A quick test that is false only if no secret's name is in the text."""
    pieces = (text[start : start + _PIECE + _MAX_DECIDING_LENGTH] for start in range(0, len(text), _PIECE))
    return any(_NAME_WORD.search(piece.lower()) for piece in pieces)


def stands_for_a_secret(value: str) -> bool:
    """Whether a value is only a placeholder for a secret, or says where one is kept or asked for."""
    return bool(_PLACEHOLDER.fullmatch(value) or _URL_OR_PATH.fullmatch(value))


def without_scheme(value: str) -> str:
    """Remove a word such as `Bearer` from the start of a header's value."""
    return value.removeprefix(_match(_SCHEME, value, 0))


def hide_tokens(text: str) -> str:
    """Replace only the secrets that are known by their own form."""
    return _TOKEN.sub(HIDDEN, text)


def hide(text: str) -> str:
    """Return the text with each secret replaced."""
    return hide_found(text, find_by_context(text), known=())


def hide_found(text: str, by_context: Iterable[Span], known: Iterable[str]) -> str:
    """Like `hide`, given what `find_by_context` finds in the text. Each of the `known` values is replaced too."""
    parts: list[str] = []
    position = 0
    for start, end in sorted([*_find_tokens(text), *by_context, *_find_known(text, known)]):
        if start >= position:
            parts += (text[position:start], HIDDEN)
        position = max(position, end)
    return "".join(parts) + text[position:]


@remembered
def _find_tokens(text: str) -> list[Span]:
    return [Span(*match.span()) for match in _find_all(_TOKEN, text)]


def _find_known(text: str, known: Iterable[str]) -> Iterator[Span]:
    for value in known:
        end = 0
        while (start := text.find(value, end)) >= 0:
            end = start + len(value)
            yield Span(start, end)


def _value_after(text: str, name_end: int, joint: str) -> tuple[Span, bool] | None:
    """Return the value that follows a secret's name, and whether it is a secret. None means that there is no value."""
    start = name_end + len(joint)
    backwards = text[max(name_end - secret_names.MAX_NAME_LENGTH, 0) : name_end][::-1]
    name = _match(_NAME_CHARACTERS, backwards, 0)[::-1]
    before_name = backwards[len(name) :]
    in_query = joint == "=" and before_name.startswith(("?", "&"))

    if name.lower() in ("code", "codes"):
        name = _match(_WORD_BEFORE, before_name, 0)[::-1] + name

    min_length = secret_names.min_secret_length(name)
    if in_query and name.lower().endswith(secret_names.SIGNED_URL_PARAMETERS):
        min_length = 1
    if min_length is None:
        return None

    if "value" in joint.lower():
        joint = ": "
    elif joint == " " and not _PROSE.fullmatch(name) and _SETTING_COMMAND.match(before_name):
        start += len(_match(_BODY_OPTION, text, start))
        if text.startswith("-", start):
            return None
        joint = ": "

    quoted = None if in_query or joint == ">" else _QUOTED.match(text, start)
    if quoted:
        # With only a space before it, a quotation is a value after an option, or in SQL's `PASSWORD '...'`.
        if joint == " " and not (name.startswith("-") or (name.lower() == "password" and text[start] == "'")):
            return None
        start = quoted.start(quoted.lastindex or 0)
        value = quoted[quoted.lastindex or 0]
        is_secret = True
    else:
        if scheme := _SCHEME.match(text, start):
            start = scheme.end()
        value = _unquoted_value(text, start, name, joint, in_query=in_query)
        has_own_line = before_name.lstrip(" \t-")[:1] in ("", "\n") and _END_OF_LINE.match(text, start + len(value))
        is_secret = in_query or _is_literal(name, joint, value, stands_alone=bool(has_own_line or scheme))

    is_secret = is_secret and len(value) >= min_length and not stands_for_a_secret(value)
    if is_secret or len(value) > _MAX_REREAD:
        return Span(start, start + len(value)), is_secret
    return None


def _unquoted_value(text: str, start: int, name: str, joint: str, *, in_query: bool) -> str:
    if in_query:
        return _match(_QUERY_VALUE, text, start)
    if joint == ">":
        return _match(_ELEMENT_TEXT, text, start)
    if joint == " " and not name.startswith("-"):
        return ""
    if name.lower().endswith("cookie") and ":" in joint and _FIRST_COOKIE.match(text, start):
        return _match(_REST_OF_HEADER, text, start)
    return _match(_UNQUOTED, text, start).rstrip(",;:)}")


def _is_literal(name: str, joint: str, value: str, *, stands_alone: bool) -> bool:
    """Whether an unquoted value is the secret itself, and not code or a sentence about it.

    `stands_alone` says that it fills a line together with its name, as in YAML, or follows a word such as `Bearer`.
    """
    if joint == " ":
        return not value.startswith("-")
    if joint == ">" or (joint == "=" and (name.isupper() or name.startswith("-"))):
        return True
    if value.startswith("{") or _CALL.match(value):
        return False
    if _IDENTIFIER.fullmatch(value) and secret_names.mentions_a_secret(value):
        # A weak password can read like a variable, so take it for one only where a setting is unlikely.
        is_setting = (joint == "=" and value != name) or (stands_alone and ":" in joint)
        return is_setting and "." not in value
    return joint == "=" or stands_alone or not _PROSE.fullmatch(value)


def _search(pattern: re.Pattern[str], text: str, start: int) -> re.Match[str] | None:
    """Return what `pattern.search` does, without holding up the proxy's other threads for the whole of a long text."""
    while len(text) - start > _PIECE:
        piece_end = start + _PIECE
        match = pattern.search(text, start, piece_end + _MAX_DECIDING_LENGTH)
        if match and match.start() < piece_end:
            return pattern.match(text, match.start())  # It may reach beyond what was searched.
        start = piece_end
    return pattern.search(text, start)


def _find_all(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    position = 0
    while match := _search(pattern, text, position):
        yield match
        position = match.end()


def _match(pattern: re.Pattern[str], text: str, start: int) -> str:
    match = pattern.match(text, start)
    return match[0] if match else ""
