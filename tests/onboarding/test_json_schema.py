import json
from pathlib import Path

import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from onceward.onboarding import json_schema
from onceward.policy.config.contracts import Contract

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").rglob("onceward*.yaml"))


def problems(text):
    return [
        error.message
        for error in jsonschema_rs.validator_for(json_schema.schema()).iter_errors(YAML(typ="safe").load(text))
    ]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.parent.name)
def test_the_schema_accepts_the_examples(path):
    assert problems(path.read_text()) == []


def test_it_accepts_the_short_forms_and_refuses_a_misspelt_key():
    short = "servers: {a: {command: x, args: [8], env: {A: true}}}\ntools: {a: {approval: {via: cli}, identity: x}}"
    assert problems(short) == problems("tools: {a: {approval: required, timeout: 30s}}") == []
    assert problems("tools: {a: {aproval: required}}")


def test_init_writes_the_schema_of_this_version_with_descriptions_and_its_draft_fits_it(run):
    Path(".mcp.json").write_text('{"mcpServers": {"a": {"command": "x"}}}')
    run("init", "--no-connect")
    schema = json.loads(Path("onceward.schema.json").read_text())
    assert schema == json.loads(run("init", "--schema").output)
    properties = schema["$defs"]["Contract"]["properties"]
    assert set(properties) == {field.alias or name for name, field in Contract.model_fields.items()}
    assert "one at a time" in properties["resource"]["description"]
    assert problems(Path("onceward.yaml").read_text()) == []
