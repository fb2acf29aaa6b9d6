"""Configuration from YAML text, with errors that name the file, the line and the likely fix."""

import difflib
import json
import math
import re
import typing
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from onceward.common.values import InputError

M = TypeVar("M", bound=BaseModel)
KeyPath = tuple[str | int, ...]
"""The keys and list positions that lead from the top of a document to one value."""

MAX_BYTES = 1 << 20
# YAML's aliases multiply a file's size, so values are counted as well as bytes.
MAX_VALUES = 200_000
MAX_DEPTH = 50
# The top-level keys under which `${VAR}` is replaced. Elsewhere it could be part of an expression or a template.
_EXPANDED = ("servers", "store", "auth", "notify")
# Matches the `$$` of an escaped `$${`, or else `${NAME}` or `${NAME:-DEFAULT}`.
_VARIABLE = re.compile(r"\$\$(?=\{)|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_TAG = "tag:yaml.org,2002:"
_TYPED_SCALARS = (_TAG + "null", _TAG + "bool", _TAG + "int", _TAG + "float")
_MAX_ERRORS_SHOWN = 10
_NEGATION = "quote an expression that begins with `!`, as in '!is_error'"
# Text that is copied from a web page or a chat often has these. They look like spaces or like nothing, and YAML takes
# them for letters.
_FALSE_SPACE = "[\u00a0\u2000-\u200b\u202f\u205f\u3000]"
# One of them in a line's indentation, after its dash, or beside the colon of its key.
_MISPLACED_FALSE_SPACE = re.compile(rf"^[ -]*+(?:[\w./*\"'-]++ *+(?:: *+)?)?({_FALSE_SPACE})", re.MULTILINE)
_CURLY_QUOTED = re.compile("[\u201c\u201e].*[\u201c\u201d]|\u2018.*\u2019")
# For a phrase in the parser's error, advice about the mistake that usually causes it.
_HINTS = {
    "'\\t'": "YAML is indented with spaces, not tabs",
    "mapping values are not allowed": "quote a value that has `: ` in it, and put a plain space after each key's colon",
    "undefined alias": 'quote a glob that begins with `*`, as in "*_ticket"',
    "but got '{'": 'inside brackets or braces, quote a variable or a template, as in "${TOKEN}"',
    "found character '`'": "remove the ``` lines that came with a copied example, or quote the value",
    "scanning a tag": _NEGATION,
    "but found '|'": _NEGATION,
}


def parse(text: bytes | str, model: type[M], source: str, environ: Mapping[str, str], skip: Sequence[str] = ()) -> M:
    """Read one YAML document as `model`, leaving out the keys in `skip`, such as `auth` or `servers.*.env`."""
    return parse_with_lines(text, model, source, environ, skip)[0]


def parse_with_lines(
    text: bytes | str, model: type[M], source: str, environ: Mapping[str, str], skip: Sequence[str] = ()
) -> tuple[M, dict[KeyPath, int]]:
    """Like `parse`, and also return the line on which each value begins."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{source}: the file may have at most {MAX_BYTES} bytes")
    reader = _Reader(source, environ, skip)
    try:
        return _validated(reader, text, model), reader.lines
    except InputError as error:
        # A false space shifts what follows it, so the parser blames something else, often on another line.
        raise InputError("\n".join([*_false_space_problem(text, source), str(error)])) from None


def _false_space_problem(text: bytes | str, source: str) -> list[str]:
    """Describe the first false space that stands where YAML needs a real one, if there is one."""
    if isinstance(text, bytes):
        text = text.decode(json.detect_encoding(text), "replace")
    found = _MISPLACED_FALSE_SPACE.search(text)
    if not found:
        return []
    line = text.count("\n", 0, found.start()) + 1
    name = unicodedata.name(found[1]).lower()
    return [f"{source}:{line}: column {len(found[0])} has a {name} (U+{ord(found[1]):04X}); type a plain space there"]


def _validated(reader: "_Reader", text: bytes | str, model: type[M]) -> M:
    data = reader.document(text)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A default that depends on a faulty field is reported as well, which would only confuse.
        causes = [cause for cause in error.errors() if cause["type"] != "default_factory_not_called"]
        messages = [reader.explain(model, cause) for cause in causes[:_MAX_ERRORS_SHOWN]]
        raise InputError("\n".join(dict.fromkeys(messages))) from None


class _Reader:
    """Turns YAML nodes into plain values, keeping each one's line."""

    def __init__(self, source: str, environ: Mapping[str, str], skip: Sequence[str]) -> None:
        self.source = source
        self.environ = environ
        self.skip = {tuple(key.split(".")) for key in skip}
        self.yaml = YAML(typ="safe", pure=True)
        self.lines: dict[KeyPath, int] = {(): 1}
        self.values_read = 0

    def _is_skipped(self, path: KeyPath) -> bool:
        return any(
            len(pattern) == len(path) and all(part in ("*", key) for part, key in zip(pattern, path, strict=True))
            for pattern in self.skip
        )

    def document(self, text: bytes | str) -> object:
        try:
            root = self.yaml.compose(text)
            return {} if root is None else self.value(root, ())
        except MarkedYAMLError as error:
            line = (error.problem_mark or error.context_mark).line + 1
            problem = " ".join(filter(None, (error.context, error.problem)))
            hint = next((f" ({hint})" for phrase, hint in _HINTS.items() if phrase in problem), "")
            raise InputError(f"{self.source}:{line}: {problem}{hint}") from None
        except (YAMLError, ValueError, AssertionError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{self.source}: not YAML in UTF-8 or UTF-16: {cause}") from None
        except RecursionError:
            raise InputError(f"{self.source}: nested more than {MAX_DEPTH} levels deep") from None

    def value(self, node: Node, path: KeyPath) -> object:
        self.values_read += 1
        self.lines.setdefault(path, node.start_mark.line + 1)
        if len(path) > MAX_DEPTH or self.values_read > MAX_VALUES:
            raise InputError(f"{self.source}: more than {MAX_DEPTH} levels or {MAX_VALUES} values, aliases included")
        # In `!is_error && x` YAML sees a tag, an anchor and the value `x`. The node keeps no trace of a lone `!`.
        has_lone_tag = node.start_mark.buffer.startswith("! ", node.start_mark.pointer)
        if has_lone_tag or str(node.tag).startswith("!"):
            raise self.problem(path, f"YAML takes `!` for a tag; {_NEGATION}")
        if isinstance(node, SequenceNode):
            return [self.value(item, (*path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return self.mapping(node, path)
        return self.scalar(node, path)

    def scalar(self, node: Node, path: KeyPath) -> object:
        text = self.text(node, path)
        # `args: [--port, 010]` and `env: {DEBUG: true}` mean the text that was typed.
        verbatim = len(path) > 3 and path[0] == "servers" and path[-2] in ("args", "env", "headers")
        if not verbatim and node.tag in _TYPED_SCALARS:
            try:
                value = self.yaml.constructor.construct_object(node)
            except (KeyError, IndexError, ValueError):
                raise self.problem(path, "not a value of the type that its tag names") from None
            if isinstance(value, float) and not math.isfinite(value):
                raise self.problem(path, f"`{text}` is not a finite number; put it in quotes if it is text")
            return value
        if path and path[0] in _EXPANDED:
            return _VARIABLE.sub(lambda match: self.variable(match, path), text)
        return text

    def text(self, node: Node, path: KeyPath) -> str:
        """A scalar's text. JSON writes an emoji as a pair of surrogate escapes, which YAML does not join by itself."""
        try:
            text = str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self.problem(path, "a `\\u` escape names half of a character") from None
        if isinstance(node, ScalarNode) and not node.style:
            # YAML drops the plain spaces around a value that has no quotes, and the others are not meant either.
            text = text.strip().strip("\u200b")
            if _CURLY_QUOTED.fullmatch(text):
                raise self.problem(path, 'it is in curly quotes; use straight ones, as in "text"')
        return text

    def mapping(self, node: MappingNode, path: KeyPath) -> dict[str, object]:
        found: dict[str, object] = {}
        merged: dict[str, object] = {}
        for key, item in node.value:
            if not isinstance(key, ScalarNode):
                raise self.problem(path, 'a template needs quotes, as in "{{ key }}"')
            if key.tag == _TAG + "merge":
                merged |= self.merged_mappings(item, path)
                continue
            key.value = self.text(key, path)
            here = (*path, key.value)
            self.lines[here] = key.start_mark.line + 1
            if re.search(f":{_FALSE_SPACE}", key.value):
                raise self.problem(here, "a key's colon must be followed by a plain space")
            if key.value in found:
                raise self.problem(here, "given twice")
            if not self._is_skipped(here):
                found[key.value] = self.value(item, here)
            # A key with nothing after it, such as `tools:` with all below it commented out, counts as left out.
            if item.tag == _TAG + "null" and item.value == "" and found.get(key.value) is None:
                found.pop(key.value, None)
                # Leaving `auth` out would let everyone in, so it stays as an empty section.
                if here == ("auth",):
                    found["auth"] = {}
        return merged | found

    def merged_mappings(self, node: Node, path: KeyPath) -> dict[str, object]:
        """The value of a `<<` key: one mapping, or a list of them in which an earlier one overrides a later one."""
        merged: dict[str, object] = {}
        for part in reversed(node.value) if isinstance(node, SequenceNode) else [node]:
            if not isinstance(part, MappingNode):
                raise self.problem(path, "`<<` merges mappings only")
            merged |= typing.cast("dict[str, object]", self.value(part, path))
        return merged

    def variable(self, match: re.Match[str], path: KeyPath) -> str:
        """The replacement for one match of `_VARIABLE`."""
        name, default = match.groups()
        if name is None:
            return "$"
        if default is not None:
            return self.environ.get(name) or default
        if name not in self.environ:
            # With a name such as API_TOKEN in the example, the default after it would be hidden as a secret.
            way_out = "set it, or give it a default as in ${NAME:-DEFAULT}"
            raise self.problem(path, f"the environment variable {name} is not set; {way_out}")
        return self.environ[name]

    def problem(self, path: KeyPath, message: str) -> InputError:
        """An error that names the file, the line, and as much of the path as the document has."""
        known = path
        while known not in self.lines:
            known = known[:-1]
        where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in known).lstrip(".")
        return InputError(f"{self.source}:{self.lines[known]}: {where + ': ' if where else ''}{message}")

    def explain(self, model: type[BaseModel], error: ErrorDetails) -> str:
        """Reword one of pydantic's errors for a person who is editing the file."""
        path = error["loc"]
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            valid = sorted(_keys(model, path[:-1]))
            nearest = difflib.get_close_matches(str(path[-1]), valid, n=1, cutoff=0.5)
            message = "unknown key; " + (f"did you mean `{nearest[0]}`?" if nearest else f"valid: {', '.join(valid)}")
        elif error["type"] == "missing":
            message = f"`{path[-1]}` is missing"
        elif error["type"] in ("model_type", "dict_type"):
            message = "expected a mapping of keys to values"
        elif error["type"] == "int_type":
            message = "expected a whole number in plain digits, as in 1000"
        elif error["type"] == "list_type":
            message = "expected a list, as in [a, b]"
        elif error["type"] == "string_pattern_mismatch":
            message = "a name has up to 64 letters, digits, `_`, `-` and `.`"
        elif isinstance(error["input"], str) and re.search(_FALSE_SPACE, error["input"]):
            message += " (it has a no-break space or the like; type a plain space there)"
        return str(self.problem(path, message))


def _keys(annotation: Any, path: KeyPath) -> Iterator[str]:
    """The keys that are valid at a path below a type."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
        if path:
            yield from _keys(fields.get(str(path[0])), path[1:])
        else:
            yield from fields
    elif typing.get_origin(annotation) in (dict, list):
        yield from _keys(typing.get_args(annotation)[-1], path[1:])
    else:
        # A union, or a type with annotations.
        for member in typing.get_args(annotation):
            yield from _keys(member, path)
