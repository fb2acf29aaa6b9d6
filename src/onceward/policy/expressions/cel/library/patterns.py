r"""The `matches` function, whose patterns are in RE2's syntax.

A pattern is translated for the `regex` package, because the same text often means something else there. In RE2, `\d`,
`\w`, `\s` and `\b` know only ASCII, `$` does not match before a last newline, a flag lasts to the end of its group, and
there are no backreferences or lookarounds.
"""

import re
from dataclasses import dataclass, field
from functools import cache, lru_cache

from onceward.policy.expressions import work_limits
from onceward.policy.expressions.cel.library import regexes
from onceward.policy.expressions.cel.overloads import defines

_MAX_REPEATS = 1000
_PERL_CLASSES = {"d": "0-9", "s": r"\t\n\f\r ", "w": "0-9A-Za-z_"}
_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": r"\x21-\x7e",
    "lower": "a-z",
    "print": r"\x20-\x7e",
    "punct": r"\x21-\x2f\x3a-\x40\x5b-\x60\x7b-\x7e",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_ANY = r"\x00-\U0010ffff"
_ASSERTIONS = {"A": r"\A", "z": r"\Z", "b": r"(?a:\b)", "B": r"(?a:\B)"}
_CONTROL_CHARACTERS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))


@defines("matches", "string, string -> bool")
@defines(".matches", "string, string -> bool")
def _matches(text: str, pattern: str) -> bool:
    compiled = regexes.compiled(_translated(pattern))
    with work_limits.timeout() as seconds:
        return compiled.search(text, timeout=seconds) is not None


@lru_cache(maxsize=512)
def _translated(pattern: str) -> str:
    work_limits.check_pattern(pattern)
    return _Translator(pattern).translate()


def _literal(character: str) -> str:
    return character if character.isalnum() else f"\\U{ord(character):08x}"


@cache
def _other_cases() -> dict[str, str]:
    """For each letter that has cases, all of its forms, by Unicode's simple case folding."""
    forms: dict[str, str] = {}
    for letter in map(chr, range(0x1F000)):
        if letter.lower() != letter or letter.upper() != letter:
            folded = next(form for form in (letter.casefold(), letter.lower(), letter) if len(form) == 1)
            forms[folded] = forms.get(folded, "") + letter
    return {letter: letters for letters in forms.values() for letter in letters}


def _with_other_cases(members: str) -> str:
    """Widen the inside of a character class. The `i` flag of `regex` would also match the Turkish forms of i."""
    cases = _other_cases()
    letters = set(regexes.compiled(f"[{members}]").findall("".join(cases)))
    return members + "".join(sorted({form for letter in letters for form in cases[letter]} - letters))


@dataclass
class _Group:
    """A group that is still open."""

    flags: set[str]
    pieces: list[str] = field(default_factory=list)
    repeats: list[int] = field(default_factory=list)
    """For each piece, the product of the counted repetitions that are nested in it."""

    def add(self, piece: str, repeats: int = 1) -> None:
        self.pieces.append(piece)
        self.repeats.append(repeats)


class _Translator:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._position = 0
        self._groups = [_Group(flags=set())]

    @property
    def _group(self) -> _Group:
        return self._groups[-1]

    def _take(self, syntax: str) -> re.Match[str] | None:
        found = re.compile(syntax, re.DOTALL).match(self._pattern, self._position)
        if found:
            self._position = found.end()
        return found

    def translate(self) -> str:
        follows_repetition = False
        while self._position < len(self._pattern):
            work_limits.check_time()
            repetition = self._take(r"(?:[*+?]|\{(0|[1-9][0-9]{0,8})(?:,(0|[1-9][0-9]{0,8})?)?\})\??")
            if repetition and follows_repetition:
                raise regexes.invalid("one repetition follows another")
            if repetition:
                self._repeat(repetition)
            else:
                self._element()
            follows_repetition = repetition is not None
        if len(self._groups) > 1:
            raise regexes.invalid("missing )")
        return "".join(self._group.pieces)

    def _repeat(self, repetition: re.Match[str]) -> None:
        pieces, repeats = self._group.pieces, self._group.repeats
        if not pieces or pieces[-1] == "|":
            raise regexes.invalid("there is nothing to repeat")
        repeats[-1] *= max(int(repetition[2] or repetition[1] or 1), 1)
        if repeats[-1] > _MAX_REPEATS:
            raise regexes.invalid(f"it repeats more than {_MAX_REPEATS} times")
        pieces[-1] = f"(?:{pieces[-1]}){repetition[0]}"

    def _element(self) -> None:
        flags = self._group.flags
        if self._take(r"\((?!\?)|\(\?P?<\w+>"):
            self._groups.append(_Group(set(flags)))
        elif self._take(r"\(\?"):
            self._set_flags()
        elif self._take(r"\)"):
            if len(self._groups) == 1:
                raise regexes.invalid("unexpected )")
            closed = self._groups.pop()
            self._group.add(f"(?:{''.join(closed.pieces)})", max(closed.repeats, default=1))
        elif self._take(r"\|"):
            self._group.add("|")
        elif self._take(r"\^"):
            self._group.add(r"(?<![^\n])" if "m" in flags else r"\A")
        elif self._take(r"\$"):
            self._group.add(r"(?![^\n])" if "m" in flags else r"\Z")
        elif self._take(r"\."):
            self._group.add("(?s:.)" if "s" in flags else ".")
        elif assertion := self._take(r"\\([AzbB])"):
            self._group.add(_ASSERTIONS[assertion[1]])
        elif quoted := self._take(r"\\Q(.*?)(?:\\E|\Z)"):
            for character in quoted[1]:
                self._add_character(character)
        elif self._take(r"\["):
            self._group.add(self._bracketed_class())
        elif named := self._named_class():
            members, is_negated = named
            self._group.add(_one_of([], [members]) if is_negated else _one_of([members], []))
        else:
            self._add_character(self._character())

    def _add_character(self, character: str) -> None:
        forms = _other_cases().get(character) if "i" in self._group.flags else None
        self._group.add(f"[{forms}]" if forms else _literal(character))

    def _set_flags(self) -> None:
        found = self._take(r"([imsU]*)(?:-([imsU]+))?([:)])")
        if not found:
            raise regexes.invalid("RE2 has no such group or flag, and no lookaround")
        flags = (self._group.flags | set(found[1])) - set(found[2] or "")
        if found[3] == ":":
            self._groups.append(_Group(flags))
        else:
            self._group.flags = flags

    def _in_any_case(self, members: str) -> str:
        return _with_other_cases(members) if "i" in self._group.flags else members

    def _named_class(self) -> tuple[str, bool] | None:
        r"""Read a class such as `\d` or `\p{Greek}`. Return its members, and whether it is negated."""
        if perl := self._take(r"\\([dswDSW])"):
            return self._in_any_case(_PERL_CLASSES[perl[1].lower()]), perl[1].isupper()
        if unicode := self._take(r"\\([pP])(?:([A-Z])|\{(\^?)([A-Z]\w*)\})"):
            name = unicode[2] or unicode[4]
            if name == "Any":
                members = _ANY
            elif name == "C":
                # RE2 leaves the unassigned code points out of this category.
                members = r"\p{Cc}\p{Cf}\p{Co}\p{Cs}"
            else:
                members = rf"\p{{gc={name}}}" if len(name) <= 2 and name != "Yi" else rf"\p{{script={name}}}"
            return self._in_any_case(members), (unicode[1] == "P") != bool(unicode[3])
        return None

    def _posix_class(self) -> tuple[str, bool] | None:
        found = self._take(r"\[:(\^?)(.*?):\]")
        if not found:
            return None
        if found[2] not in _POSIX_CLASSES:
            raise regexes.invalid(f"there is no class {found[0]}")
        return self._in_any_case(_POSIX_CLASSES[found[2]]), bool(found[1])

    def _bracketed_class(self) -> str:
        is_negated = self._take(r"\^")
        included: list[str] = []
        complemented: list[str] = []
        # A bracket that comes first is a member, and does not close the class.
        while not ((included or complemented) and self._take(r"\]")):
            work_limits.check_time()
            if named := self._posix_class() or self._named_class():
                members, is_complement = named
                (complemented if is_complement else included).append(members)
                continue
            first = self._character()
            last = self._character() if self._take(r"-(?=[^\]])") else first
            if last < first:
                raise regexes.invalid(f"the range {first}-{last} is backwards")
            included.append(self._in_any_case(f"{_literal(first)}-{_literal(last)}"))
        if not is_negated:
            return _one_of(included, complemented)
        if not complemented:
            return _one_of([], ["".join(included)])
        return f"(?:(?!{_one_of(included, complemented)})(?s:.))"

    def _character(self) -> str:
        if found := self._take(r"[^\\]"):
            return found[0]
        if found := self._take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return chr(int(found[1], 8))
        if found := self._take(r"\\x(?:([0-9a-fA-F]{2})|\{0*((?:10|[0-9a-fA-F])?[0-9a-fA-F]{1,4})\})"):
            return chr(int(found[1] or found[2], 16))
        if found := self._take(r"\\([afnrtv]|[^0-9A-Za-z\x80-\U0010ffff])"):
            return _CONTROL_CHARACTERS.get(found[1], found[1])
        rest = self._pattern[self._position : self._position + 2]
        raise regexes.invalid(f"RE2 has no escape `{rest}`" if rest else "missing ]")


def _one_of(included: list[str], complemented: list[str]) -> str:
    """Match a character that is in one of the included classes, or outside one of the complemented classes."""
    # `regex` wrongly merges alternatives such as `[^a]|[^b]` when each excludes one character. Excluding a surrogate
    # as well stops that, and no text holds one.
    alternatives = [rf"[^{members}\ud800]" for members in complemented]
    if included:
        alternatives.append(f"[{''.join(included)}]")
    return f"(?:{'|'.join(alternatives)})"
