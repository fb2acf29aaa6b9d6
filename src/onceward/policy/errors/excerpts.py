"""The part of an error that is worth reading: the server's own words, without the data that it quotes back."""

import re
from collections.abc import Iterator
from itertools import islice

_HEAD = 2000
_TAIL = 1000
_MAX_DEPTH = 5
_MAX_ITEMS = 60

_STACK_FRAME = re.compile(r'^ +File "[^\n]*(?:\n {4}[^\n]*)*|^[ \t]+at [^\n]*', re.MULTILINE)
_ECHOED_FIELD = re.compile(
    r"""["'](?:subject|summary|input|query|value|received|param|field|path|loc)["']: ?"""
    r"""(?:"[^"\n]*"|'[^'\n]*'|\[[^\[\]]*\])"""
    r"|input_value=[^\n]*"
    r"|\[(?:SQL|parameters): (?s:.*)|\nLINE \d+: [^\n]*"  # SQLAlchemy and PostgreSQL quote the statement.
    r"|(?<=amount: )\d+|(?<=value: )\d+|(?<=[ _]id: )\d+"
)
_URL_OR_PATH = re.compile(r"""\bhttps?://[^\s"']*[^\s"':,.]|(?<![\w/])/[\w.-]+/[\w./-]*""")
_QUOTATION = re.compile(r"""(?<!\w)(?:'[^'\n]{0,200}'|"[^"\n]{0,200}"|`[^`\n]{0,200}`)(?!\w)""")
# After these words a quotation is another program's error, as in "Server error '502 Bad Gateway' for url".
_INTRODUCES_AN_ERROR = re.compile(r"(?i:error|exception|with|said|message|reason|status|code|returned|got|to):? $")
_WORD_BEFORE = re.compile(r"\w $")
_WORD_AFTER = re.compile(r" \w")
_WORD_BREAK_IN_NAME = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_")


def excerpt(text: str, structured: object = None) -> str:
    """Return the head and tail of the text, followed by those of the structured content written out as text."""
    parts = [_head_and_tail(text).strip(), _head_and_tail("\n".join(islice(_lines("", structured, 0), _MAX_ITEMS)))]
    return "\n".join(parts).strip()


def own_words(error: str) -> str:
    """Leave out stack frames, addresses and quoted data, and write names such as `ReadTimeout` as lower-case words."""
    error = error.replace("\\n", "\n").replace('\\"', '"').replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    error = _STACK_FRAME.sub("", error)
    error = _ECHOED_FIELD.sub("", error)
    error = _URL_OR_PATH.sub("…", error)
    error = _QUOTATION.sub(_without_quoted_data, error)
    return _WORD_BREAK_IN_NAME.sub(" ", error).lower()


def _head_and_tail(text: str) -> str:
    return text if len(text) <= _HEAD + _TAIL else f"{text[:_HEAD]}\n{text[-_TAIL:]}"


def _lines(name: str, value: object, depth: int) -> Iterator[str]:
    if depth > _MAX_DEPTH:
        return
    if isinstance(value, dict):
        for key, item in islice(value.items(), _MAX_ITEMS):
            yield from _lines(key[:40], item, depth + 1)
    elif isinstance(value, list):
        for item in value[:_MAX_ITEMS]:
            yield from _lines(name, item, depth + 1)
    elif isinstance(value, str):
        yield f'"{name}": "{_head_and_tail(value)}"'
    elif value is not None:
        yield f'"{name}": {value}'


def _without_quoted_data(quotation: re.Match[str]) -> str:
    """A quotation inside a sentence is data. One that stands alone, as a JSON string does, may be the error itself."""
    before = quotation.string[max(0, quotation.start() - 12) : quotation.start()]
    if _INTRODUCES_AN_ERROR.search(before) and " " in quotation[0]:
        return quotation[0]
    in_sentence = _WORD_BEFORE.search(before) or _WORD_AFTER.match(quotation.string, quotation.end())
    is_error_code = quotation[0].isupper() or before.lower().endswith(("error ", "code ", "status ", "with "))
    return "…" if in_sentence and not is_error_code else quotation[0]
