"""What the proxy adds to a tool's schemas."""

from onceward.common.json_schema import Schema
from onceward.common.values import Json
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
_MAY_REFUSE_NOTICE = {
    *("$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "not", "if", "enum", "const"),
    *("minProperties", "propertyNames", "patternProperties"),
}
_SAMPLE_NOTICE = {NOTICE_FIELD: "[onceward] A notice is free text, and may be long. " * 100}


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
    if relaxed.keys() & _MAY_REFUSE_NOTICE and Schema(relaxed).problem(_SAMPLE_NOTICE):
        return None
    return relaxed
