"""The JSON Schema of the configuration file, which editors use to complete and check it."""

import ast
import inspect
import itertools

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from onceward.common.values import Json
from onceward.policy.config.root import Config


class _EditorSchemaGenerator(GenerateJsonSchema):
    """Adjusts pydantic's schema to describe what a person may write in the file, including the short forms."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """Use the docstring of each field, inherited or not, as its description."""
        described = super().model_schema(schema)
        model = schema["cls"]
        docstrings: dict[str, str] = {}
        for base in reversed(model.__mro__):
            docstrings |= _field_docstrings(base)
        for name, field in model.model_fields.items():
            if name in docstrings:
                described["properties"][field.alias or name]["description"] = docstrings[name]
        return described

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """Allow a single item in place of a list, for the lists whose validator accepts that."""
        described = super().function_before_schema(schema)
        return {"anyOf": [described, described["items"]]} if described.get("type") == "array" else described

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Show a default only if it is a plain value. Allow null for the other optional fields.

        YAML reads a section as null when all of its lines are commented out.
        """
        inner: CoreSchema = schema["schema"]
        if isinstance(schema.get("default"), str | int | float):
            return super().default_schema(schema)
        described = self.generate_inner(inner)
        return described if inner["type"] == "nullable" else {"anyOf": [described, {"type": "null"}]}


def schema() -> Json:
    generated = Config.model_json_schema(schema_generator=_EditorSchemaGenerator)
    server_fields = generated["$defs"]["ServerConfig"]["properties"]
    # The loader takes these values as text, even where YAML would read a number or a boolean.
    for name, values_keyword in (
        ("args", "items"),
        ("env", "additionalProperties"),
        ("headers", "additionalProperties"),
    ):
        server_fields[name]["anyOf"][0][values_keyword] = {"type": ["string", "number", "boolean"]}
    return {"$schema": _EditorSchemaGenerator.schema_dialect} | generated | {"title": "Onceward configuration"}


def _field_docstrings(model: type) -> dict[str, str]:
    """Read from the source the docstring that follows each field of one of our classes.

    Pydantic has an option for this, but it parses the source on import, which would slow every start of the proxy.
    """
    if not model.__module__.startswith("onceward."):
        return {}
    (definition,) = ast.parse(inspect.getsource(model)).body
    statements = definition.body if isinstance(definition, ast.ClassDef) else []
    docstrings = {}
    for statement, following in itertools.pairwise(statements):
        match statement, following:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docstrings[name] = inspect.cleandoc(text)
    return docstrings
