"""The configuration's JSON Schema, for editors."""

import ast
import inspect
import itertools

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from onceward.common.values import Json
from onceward.policy.config.root import Config


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described = super().model_schema(schema)
        model = schema["cls"]
        texts = {name: text for base in reversed(model.__mro__) for name, text in _docstrings(base).items()}
        for name, field in model.model_fields.items():
            if name in texts:
                described["properties"][field.alias or name]["description"] = texts[name]
        return described

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """One item may be written without its brackets."""
        described = super().function_before_schema(schema)
        return {"anyOf": [described, described["items"]]} if described.get("type") == "array" else described

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """A section whose lines are all commented out is null. Only simple defaults are worth showing."""
        inner: CoreSchema = schema["schema"]
        if isinstance(schema.get("default"), str | int | float):
            return super().default_schema(schema)
        described = self.generate_inner(inner)
        return described if inner["type"] == "nullable" else {"anyOf": [described, {"type": "null"}]}


def schema() -> Json:
    generated = Config.model_json_schema(schema_generator=_ForEditors)
    server = generated["$defs"]["ServerConfig"]["properties"]
    # These are taken as they were typed, whatever YAML would make of them.
    for name, inside in (("args", "items"), ("env", "additionalProperties"), ("headers", "additionalProperties")):
        server[name]["anyOf"][0][inside] = {"type": ["string", "number", "boolean"]}
    return {"$schema": _ForEditors.schema_dialect} | generated | {"title": "Onceward configuration"}


def _docstrings(model: type) -> dict[str, str]:
    """Pydantic can read these too, but only for every start of the proxy."""
    if not model.__module__.startswith("onceward."):
        return {}
    (definition,) = ast.parse(inspect.getsource(model)).body
    found = {}
    for field, after in itertools.pairwise(definition.body if isinstance(definition, ast.ClassDef) else []):
        match field, after:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found
