"""A `redact` field's value stays hidden in whatever is made from it."""

import pytest

from onceward.policy.redaction import Redactor
from onceward.store import resolution
from support.world import PERSON, A

SECRET = "4111-secret-1111"


async def test_it_shows_in_no_id_key_resource_or_compensation(world):
    undo = {"strategy": "compensate", "tool": "close_ticket", "arguments": {"id": "{{ args.customer }}"}}
    contract = {"redact": ["customer"], "resource": "args.customer", "external_id": "args.customer", "rollback": undo}
    agent = await world.open(contract, tools={"close_ticket": {"validate": False}})
    await agent.create(A | {"customer": SECRET}, key=f"bill-{SECRET}")
    step = await world.step(external_id=SECRET)
    await (await world.store()).write(resolution.request_undo, step.id, PERSON)
    compensation = await world.step(undoes=step.id)
    for words in (("steps", "--json"), ("show", f"bill-{SECRET}"), ("show", compensation.id), ("export",)):
        text = await world.cli(*words)
        assert "[redacted]" in text and SECRET not in text, words


@pytest.mark.parametrize(
    ("value", "quoting", "shown"),
    [
        ("a long and private text", "refused: a long and pri…", "refused: [redacted]…"),
        ("two\n  lines", "refused: two lines", "refused: [redacted]"),
        (41111111, {"number": 41111111, "count": 1}, {"number": "[redacted]", "count": 1}),
        ("ada@example.com", {"ada@example.com": "bounced"}, {"[redacted]": "bounced"}),
        ("a long text", "a long wait…", "a long wait…"),
    ],
)
def test_it_is_hidden_when_cut_short_on_one_line_as_a_number_or_as_a_name(value, quoting, shown):
    assert Redactor(["field"], {"field": value})(quoting) == shown
