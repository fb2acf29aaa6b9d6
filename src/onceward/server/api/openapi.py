"""The API's OpenAPI description, made from the same table and models that serve its requests."""

from functools import cache

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from onceward.common.values import Json
from onceward.server.api import models
from onceward.server.api.operations import OPERATIONS, Operation

_SCHEMA_REFERENCE = "#/components/schemas/{model}"
_ERRORS = {
    "400": "The query or the body is not valid.",
    "401": "The token is missing or is not valid.",
    "403": "The token is not an operator's, or this operator may not decide on the step.",
    "404": "The operator's tenant has no such step.",
    "409": "The step's state does not allow this, or it has changed since it was shown.",
    "413": "The body is too large.",
    "503": "The ledger or the token's issuer cannot be reached.",
}


@cache
def description() -> Json:
    paths: Json = {}
    used: list[type[BaseModel]] = [models.Error]
    for operation in OPERATIONS:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _describe(operation)
        used += [operation.takes, operation.gives] if operation.method == "POST" else [operation.gives]
    _, schemas = models_json_schema([(model, "validation") for model in used], ref_template=_SCHEMA_REFERENCE)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Onceward's API for operators", "version": "1"},
        # The paths are beside this document, under whatever prefix a reverse proxy gives it.
        "servers": [{"url": "."}],
        "security": [{"operator": []}],
        "paths": paths,
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"operator": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(operation: Operation) -> Json:
    responses = {"200": {"description": "Done.", "content": _content(operation.gives)}}
    for status, meaning in _ERRORS.items():
        responses[status] = {"description": meaning, "content": _content(models.Error)}
    parameters = []
    if "{id}" in operation.path:
        parameters.append({"name": "id", "in": "path", "required": True, "schema": {"type": "string"}})
    described = {"operationId": operation.run.__name__, "summary": operation.summary, "responses": responses}
    if operation.method == "POST":
        body = {"required": bool(operation.takes.model_fields), "content": _content(operation.takes)}
        return described | {"parameters": parameters, "requestBody": body}
    for name, schema in operation.takes.model_json_schema()["properties"].items():
        parameters.append({"name": name, "in": "query", "schema": schema})
    return described | {"parameters": parameters}


def _content(model: type[BaseModel]) -> Json:
    return {"application/json": {"schema": {"$ref": _SCHEMA_REFERENCE.format(model=model.__name__)}}}
