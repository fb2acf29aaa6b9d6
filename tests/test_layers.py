"""The rules between layers that cannot be told from imports alone. import-linter checks the others."""

import ast
import re
from pathlib import Path

from msgspec.structs import fields

import onceward
from onceward.policy.step import Step

SOURCE = Path(onceward.__file__).parent


def nodes_outside(*places):
    for path in sorted(SOURCE.rglob("*.py")):
        name = path.relative_to(SOURCE).as_posix()
        if not name.startswith(places):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                yield name, node


def is_sql(node):
    if isinstance(node, ast.Attribute):
        return node.attr in ("execute", "insert") and ast.unparse(node.value).endswith("tx")
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return is_text and re.search(r"\b(FROM|INTO|UPDATE) ow_|^WHERE ", node.value) is not None


def assigns_to_a_step(node):
    if not isinstance(node, ast.Attribute) or not isinstance(node.ctx, ast.Store):
        return False
    return ast.unparse(node.value).endswith("step") and node.attr in {field.name for field in fields(Step)}


def test_only_the_store_holds_sql():
    assert {name for name, node in nodes_outside("store/") if is_sql(node)} == set()
    assert any(is_sql(node) for _, node in nodes_outside("lifecycle/"))


def test_only_the_lifecycle_assigns_to_a_step():
    assert {name for name, node in nodes_outside("lifecycle/") if assigns_to_a_step(node)} == set()
    assert any(assigns_to_a_step(node) for _, node in nodes_outside("store/"))
