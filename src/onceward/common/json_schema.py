"""Checking values against a JSON Schema."""

import json
from functools import cached_property
from typing import Any

from onceward.common.values import Json, visible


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
