"""Which other steps an approver is warned of, and which are compared."""

import pytest

from onceward.reports import approval_view, inboxes
from onceward.runtime import decisions
from onceward.store.tables.steps import neighbours
from support.world import KEYED, PERSON, A, B

REQUIRED = {"approval": "required"}
both = pytest.mark.drivers("sqlite", "postgres")


async def flagged(world, *answers):
    """Return the ids that each step is flagged with. A list and the step's own page must agree."""
    store = await world.store()
    steps = [await world.step(answer) for answer in answers]
    in_list = await store.read(inboxes.identical, steps)
    for step in steps:
        assert (await store.read(approval_view.review, step.id, PERSON)).identical_steps == in_list[step.id]
    return [[other.id for other in in_list[step.id]] for step in steps]


@both
@pytest.mark.parametrize("sending", [{}, KEYED, {"send_key": {"append_to": "body"}}], ids=["plain", "key", "appended"])
async def test_another_callers_write_is_a_duplicate_with_or_without_an_approval_or_a_key(world, sending):
    free, held = await world.open(sending), await world.open(sending | REQUIRED)
    unapproved = await free.create(A)
    await free.other(tenant="rival").create(B)
    repeat, first = await held.other("bob").create(A), await held.other("cy").create(B)
    assert await flagged(world, repeat, first) == [[unapproved.step["id"]], []]

    second = await held.other("di").create(B)
    assert await flagged(world, first, second) == [[second.step["id"]], [first.step["id"]]]
    requests = {step.id: step.approval for step in await world.steps() if step.state == "planned"}
    left = await decisions.decide_several(await world.store(), requests, PERSON, approve=True, note="")
    assert list(left) == [repeat.step["id"], second.step["id"]]
    await world.effects(3)


async def test_only_a_write_that_needed_no_approval_can_be_too_far_away(world, monkeypatch):
    monkeypatch.setattr(neighbours, "ROWS_SEARCHED", 1)
    free, held = await world.open(KEYED), await world.open(KEYED | REQUIRED)
    await free.create(A)
    first = await held.create(B)
    for number in range(3):
        await free.create({"title": "Filler"}, key=str(number))
    far, second = await held.other().create(A), await held.other().create(B)
    near = await free.other("third").create(B)
    expected = [[second.step["id"]], [], [near.step["id"], first.step["id"]]]
    assert await flagged(world, first, far, second) == expected


async def test_a_file_with_other_numbers_is_compared_unless_it_is_another_file(world):
    agent = await world.open(REQUIRED)
    code = "".join(f"LIMIT_{number} = {number}\n" for number in range(100))
    changed = code.replace("= 7\n", "= 7000\n")
    first = await agent.create({"title": "Save", "path": "limits.py", "content": code}, key="1")
    await agent.create({"title": "Save", "path": "tests/expected.py", "content": code}, key="2")
    second = await agent.create({"title": "Save", "path": "limits.py", "content": changed}, key="3")
    review = await (await world.store()).read(approval_view.review, second.step["id"], PERSON)
    assert [version.step.id for version in review.versions] == [first.step["id"]]
