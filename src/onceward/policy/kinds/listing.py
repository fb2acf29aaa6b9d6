"""Read the parts of a tool's listing that the rules use. A part that is missing or malformed is read as empty."""

from dataclasses import dataclass

from onceward.common.values import Json
from onceward.policy.kinds.words import name_words

# A listing says what the tool does at its start, so longer texts are cut to bound the work.
MAX_NAME = 200
MAX_DESCRIPTION = 1000


@dataclass(frozen=True, slots=True)
class Argument:
    name: str
    """The name as the schema spells it."""

    plain_name: str
    """The name in snake case, such as `http_method` for `httpMethod`."""

    description: str
    choices: tuple[str, ...]
    default: object
    required: bool


@dataclass(frozen=True, slots=True)
class Listing:
    name: list[str]
    title: str
    description: str
    arguments: list[Argument]
    read_only_hint: bool
    idempotent_hint: bool
    tags: frozenset[str]

    def has_argument(self, plain_names: frozenset[str]) -> bool:
        return any(argument.plain_name in plain_names for argument in self.arguments)


def read_listing(tool: object) -> Listing:
    fields = _object(tool)
    annotations = _object(fields.get("annotations"))
    return Listing(
        name=name_words(_text(fields.get("name"), MAX_NAME)),
        title=_text(fields.get("title") or annotations.get("title"), MAX_NAME),
        description=_text(fields.get("description"), MAX_DESCRIPTION),
        arguments=read_arguments(fields.get("inputSchema")),
        read_only_hint=annotations.get("readOnlyHint") is True,
        idempotent_hint=annotations.get("idempotentHint") is True,
        tags=_tags(_object(fields.get("_meta"))),
    )


def read_arguments(input_schema: object) -> list[Argument]:
    root = _object(input_schema)
    required = set(_strings(root.get("required")))
    arguments = []
    for name, value in _object(root.get("properties")).items():
        schema = _object(value)
        argument = Argument(
            name=name,
            plain_name="_".join(name_words(_text(name, MAX_NAME))),
            description=_text(schema.get("description"), MAX_DESCRIPTION),
            choices=_choices(schema, root),
            default=schema.get("default"),
            required=name in required,
        )
        arguments.append(argument)
    return arguments


def _choices(schema: Json, root: Json) -> tuple[str, ...]:
    """Return the strings that an argument may be, in any of the ways in which schema generators write an enum."""
    alternatives = [schema]
    for keyword in ("anyOf", "oneOf", "allOf"):
        alternatives += map(_object, _array(schema.get(keyword)))
    choices: list[str] = []
    for alternative in alternatives:
        resolved = _definition(alternative, root)
        choices += _strings(resolved.get("enum")) + _strings([resolved.get("const")])
    return tuple(choices)


def _definition(schema: Json, root: Json) -> Json:
    """Follow one reference to the schema's own definitions."""
    reference = schema.get("$ref")
    if not isinstance(reference, str):
        return schema
    section, _, name = reference.removeprefix("#/").partition("/")
    return _object(_object(root.get(section)).get(name))


def _tags(meta: Json) -> frozenset[str]:
    """Return the tool's tags. FastMCP lists them under its own name, and other servers at the top of `_meta`."""
    holders = [meta, _object(meta.get("fastmcp")), _object(meta.get("_fastmcp"))]
    tags = [tag for holder in holders for tag in _strings(holder.get("tags"))]
    return frozenset("".join(name_words(tag[:MAX_NAME])) for tag in tags)


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _array(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _strings(value: object) -> list[str]:
    return [item for item in _array(value) if isinstance(item, str)]


def _text(value: object, limit: int) -> str:
    return value[:limit] if isinstance(value, str) else ""
