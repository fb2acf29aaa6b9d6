"""Split a text into words, and find the texts that differ only in form."""

import re
import zlib

from onceward.common.values import Json, dumps
from onceward.policy.kinds.words import word_set

MAX_TEXT = 8000
"""Longer texts are not checked for differences of form alone."""
MAX_SAMPLE = 1000
"""How much of a text is read to find what it is about."""
_FILLERS = word_set("a an the please kindly just now really very is are 了 的 请")
COMMON_WORDS = _FILLERS | word_set(
    """i you we he she it they me us my your our his her its their this that these those be been was were am has have
    had do does did will would can could should may to of in on at for from with by about as into and or but if so not
    no after before there here hi hello dear hey thanks regards s t
    de la le el les los en et y un una une der die das und ist"""
)
# Thai, Lao, Myanmar, Khmer, Japanese, Chinese and Korean, in which spaces do not set each word apart.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+")
_OUTLINE_WORD = re.compile(rf"{_WORD.pattern}|[{_UNSPACED}]")
_PUNCTUATION = r""".,;:!?'"`*_()\[\]\-\u2010-\u2027\u3001\u3002\u300c\u300d\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"""
# A number keeps its sign and its decimal point. Symbols and emoji count as words.
TOKEN = re.compile(rf"(?:(?<!\w)-)?\.?\d+(?:[.,:]\d+)*|{_WORD.pattern}|!=|[^\s{_PUNCTUATION}]")
# In free text: an address, a path, a file's name, a word or a number, or one character of a script without spaces.
TERM = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:(?:[.@/-]|[,:](?=\d))[^\W{_UNSPACED}]+)*")
# The letter in "Plan A", which is spelled out so that it is not dropped like the article.
_LETTER_A = re.compile(r"[Aa](?<!\w.)\b(?:(?<=\w A)|(?! \w))")
DIGITS = re.compile(r"\d+")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s)$")


def outline(arguments: Json) -> int:
    """Return a checksum of the arguments' words, by which the ledger finds calls that may be nearly identical."""
    given = {name: value for name, value in arguments.items() if value not in (None, "", [], {})}
    words = _OUTLINE_WORD.findall(dumps(given).replace("\\n", " ").casefold())
    essential = sorted([word for word in words if word not in _FILLERS])
    return zlib.crc32(" ".join(essential).encode(errors="replace"))


def essential_tokens(text: str) -> tuple[str, ...]:
    """Return the words and symbols of a text without its case, punctuation and fillers, or none if it is too long."""
    if len(text) > MAX_TEXT:
        return ()
    tokens = TOKEN.findall(_LETTER_A.sub("Ay", text).casefold())
    return tuple([token for token in tokens if token not in _FILLERS])


def stems(text: str) -> set[str]:
    """The beginnings of the words that carry meaning, and each pair of characters in scripts without spaces."""
    text = text.casefold()
    found = {_ENDING.sub("", word[:8])[:5] for word in set(_WORD.findall(text)) - COMMON_WORDS}
    for run in UNSPACED_RUN.findall(text):
        found.update(run[start : start + 2] for start in range(max(1, len(run) - 1)))
    return found
