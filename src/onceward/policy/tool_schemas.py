"""A tool's schemas: what the proxy adds to them, and checking values against them."""

import json
from functools import cached_property
from typing import Any

from onceward.common.values import Json, visible
from onceward.policy.config.resolved import ResolvedContract

KEY_ARGUMENT = "idempotency_key"
RUN_ARGUMENT = "onceward_run"
REASON_ARGUMENT = "delegation_reason"
NOTICE_FIELD = "onceward"
"""The field of `structuredContent` that carries a notice."""

# These are added to tools' schemas, and so to the model's prompt. Keep them short.
_KEY = {"type": "string", "description": "Reuse it when retrying this write; use a new one for a new write."}
_RUN = {"type": "string", "description": "Your run or branch handle."}
_REASON = {"type": "string", "description": "Why this work needs a subagent."}

# Keywords other than `required` by which a schema can refuse an object that has only a notice.
_MAY_REFUSE_NOTICE = {"$ref", "allOf", "anyOf", "oneOf", "not", "if", "minProperties", "enum", "const", "propertyNames"}


class Schema:
    """A JSON Schema from a server. One that is malformed accepts everything."""

    def __init__(self, schema: object) -> None:
        self.schema: Json = schema if isinstance(schema, dict) else {}
        properties = self.schema.get("properties")
        self.properties: Json = properties if isinstance(properties, dict) else {}

    @cached_property
    def _validator(self) -> Any:
        import jsonschema_rs

        try:
            return jsonschema_rs.validator_for(self.schema, offline=True, validate_formats=False)
        except (ValueError, jsonschema_rs.ReferencingError):
            # A schema that cannot be compiled says nothing about a value; the server's own check remains.
            return None

    def problem(self, value: object) -> str | None:
        """Describe the first way in which a value does not fit, or return None if it fits."""
        try:
            if self._validator is None or self._validator.is_valid(value):
                return None
            error = next(iter(self._validator.iter_errors(value)))
        except ValueError:
            # A lone surrogate is legal JSON that the validator cannot hold. All the rest must still be checked.
            plain = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
            return None if plain == value else self.problem(plain)
        where = ".".join(map(str, error.instance_path))
        # The message quotes the value, which may be long. What is wrong with it comes at the end.
        message = error.message if len(error.message) <= 300 else f"{error.message[:100]}…{error.message[-200:]}"
        return visible(f"{where}: {message}" if where else message)


def listed_input(schema: Schema, contract: ResolvedContract, *, adds_key: bool) -> Json:
    """The input schema that callers see: with the proxy's own arguments, and without the one that `send_key` fills."""
    added: Json = {}
    hidden = contract.send_key.argument if contract.send_key and contract.mode != "read" else None
    if adds_key:
        added[KEY_ARGUMENT] = _KEY
    if contract.mode == "delegate" and not (contract.delegate and contract.delegate.reason):
        added[REASON_ARGUMENT] = _REASON
    if contract.runs and contract.runs.fanout:
        added[RUN_ARGUMENT] = _RUN
    if not added and not hidden:
        return schema.schema
    properties = {name: value for name, value in schema.properties.items() if name != hidden}
    for name, value in added.items():
        properties.setdefault(name, value)
    listed = schema.schema | {"properties": properties}
    required = listed.get("required")
    if isinstance(required, list):
        listed["required"] = [name for name in required if name != hidden]
    return listed


def listed_output(schema: object) -> Json | None:
    """A write's output schema, relaxed to admit a notice with or without a result, or None if that cannot be done.

    A write may be known to have succeeded although its result was lost. Clients refuse a success whose
    `structuredContent` does not fit the schema, and the proxy must not invent the missing fields.
    """
    if not isinstance(schema, dict):
        return None
    relaxed = {name: value for name, value in schema.items() if name not in ("required", "maxProperties")}
    if relaxed.get("type", "object") != "object":
        return None
    relaxed["properties"] = Schema(schema).properties | {NOTICE_FIELD: {"type": "string"}}
    # Compiling a schema is slow, so it is done only when the answer is not obvious.
    if relaxed.keys() & _MAY_REFUSE_NOTICE and Schema(relaxed).problem({NOTICE_FIELD: ""}):
        return None
    return relaxed
