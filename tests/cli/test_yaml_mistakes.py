"""What YAML makes of a configuration that is typed without quotes."""

import pytest

from onceward.common.values import InputError
from onceward.policy.config import yaml_loader
from onceward.policy.config.root import Config


def rule(condition):
    return f"# Füße\ntools:\n  refund:\n    approval:\n      when: {condition}\n"


def parse(text):
    return yaml_loader.parse(text, Config, "onceward.yaml", {})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "condition",
    [
        "! args.dry_run",
        "!args.dry_run",
        "!args.dry_run && args.amount > 100",
        "!has(args.amount) || args.amount > 100",
        '!(args.kind == "test")',
        '!args.to.endsWith("@example.com")',
    ],
)
def test_a_negation_is_never_dropped_as_a_tag(condition, encoding):
    with pytest.raises(InputError, match=r"yaml:5: .*quote an expression that begins with `!`"):
        parse(rule(condition).encode(encoding))
    assert parse(rule(f"'{condition}'").encode(encoding)).tools["refund"].approval.when == condition


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (rule("args.a ? true : false"), "quote a value that has `: `"),
        ("servers:\n  a:\n    command:\N{NO-BREAK SPACE}x\n    args: [y]\n", "a plain space"),
        ("tools:\n  *_ticket: {mode: read}\n", "quote a glob"),
        ("servers:\n  a: {command: x, env: {TOKEN: ${TOKEN}}}\n", "quote a variable"),
        ("servers:\n  a: {command: x, args: -y pkg}\n", r"args: expected a list"),
        ("store: ${LEDGER}\n", r"set it, or write \$\{LEDGER:-DEFAULT\}"),
    ],
)
def test_the_error_says_how_to_correct_the_mistake(text, advice):
    with pytest.raises(InputError, match=advice):
        parse(text)
