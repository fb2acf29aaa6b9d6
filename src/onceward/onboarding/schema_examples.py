"""Making up a value that fits a JSON Schema, on which a contract's expressions can be tried."""

from onceward.common.values import Json
from onceward.protocol.jsonrpc import member

# A schema can refer to itself, so the example is cut off at this depth and at this number of values.
MAX_DEPTH = 8
MAX_VALUES = 2000


class Example:
    """A value with every field that a schema describes, and with one item in each list.

    All its numbers are `number`, and all its texts are that number's digits. So two examples with the same number agree
    wherever an expression compares them.
    """

    def __init__(self, schema: Json, number: int) -> None:
        self._root = schema
        self._number = number
        self._values_made = 0
        self.is_whole = True
        """Whether the schema describes every part. If it does not, a real value may have more than this one."""
        self.value = self._make(schema, depth=0)

    def _make(self, schema: object, depth: int) -> object:
        self._values_made += 1
        if not isinstance(schema, dict) or depth > MAX_DEPTH or self._values_made > MAX_VALUES:
            return self._unknown()
        if "$ref" in schema:
            section, _, name = str(schema["$ref"]).removeprefix("#/").partition("/")
            return self._make(member(self._root, section).get(name), depth + 1)
        for keyword in ("anyOf", "oneOf", "allOf"):
            if isinstance(schema.get(keyword), list):
                return self._make(self._first(schema[keyword], null={"type": "null"}), depth + 1)

        declared = schema.get("type", "object" if "properties" in schema else None)
        match self._first(declared, null="null") if isinstance(declared, list) else declared:
            case "object":
                return self._object(schema, depth)
            case "array":
                return [self._make(schema.get("items"), depth + 1)]
            case "string":
                return str(self._number)
            case "integer" | "number":
                return self._number
            case "boolean":
                return True
        return self._unknown()

    def _object(self, schema: Json, depth: int) -> Json:
        properties = member(schema, "properties")
        if not properties or schema.get("additionalProperties", False) is not False:
            self.is_whole = False
        return {name: self._make(inner, depth + 1) for name, inner in properties.items()}

    def _first(self, alternatives: list[object], null: object) -> object:
        """Choose the first alternative that is not null."""
        others = [alternative for alternative in alternatives if alternative != null]
        if len(others) > 1:
            self.is_whole = False
        return others[0] if others else None

    def _unknown(self) -> object:
        self.is_whole = False
        return None
