import asyncio

import pytest
from real.services import Agent, hurried, node

from support.wire import ONCEWARD, StdioClient

GROW = [{"oldText": "end", "newText": "more\nend"}]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


@pytest.fixture
async def agent(tmp_path, files):
    server = {"command": node("mcp-server-filesystem"), "args": [str(files)]}
    async with Agent(server, tmp_path, hurried("edit_file", "write_file", "move_file")) as made:
        yield made


async def test_wrap_applies_a_retried_edit_once_and_leaves_a_after_a_b_a(tmp_path, files):
    wrap = [*ONCEWARD, "wrap", "files", "--store", tmp_path / "ledger.db", "--", node("mcp-server-filesystem"), files]
    path = files / "a.txt"
    async with StdioClient(wrap) as client:
        for content in ("end", "B", "end"):
            assert (await client.call("write_file", {"path": str(path), "content": content})).code == "ok"
        assert path.read_text() == "end"
        edits = [await client.call("edit_file", {"path": str(path), "edits": GROW}) for _ in range(2)]
        assert [edit.code for edit in edits] == ["ok", "replayed"]
        assert path.read_text() == "more\nend"


async def test_ordinary_mistakes_are_no_doubts_and_the_same_call_runs_once_mended(agent, files):
    path = str(files / "a.txt")
    mistakes = [await agent.call("edit_file", path=path, edits=GROW)]
    (files / "a.txt").write_text("other")
    mistakes += [
        await agent.call("edit_file", path=path, edits=GROW),
        await agent.call("write_file", path=str(files / "no/such/b.txt"), content=""),
        await agent.call("write_file", path=str(files.parent / "outside.txt"), content=""),
        await agent.call("write_file", path=str(files), content=""),
        await agent.call("move_file", source=path, destination=path),
        await agent.call("move_file", source=path + "x", destination=path + "y"),
        await agent.call("create_directory", path=path),
    ]
    assert [(it.code, it.step["effect"]) for it in mistakes] == [("failed", "none")] * 8, [it.text for it in mistakes]
    (files / "a.txt").write_text("end")
    assert (await agent.call("edit_file", path=path, edits=GROW, dryRun=True)).step == {}
    assert (await agent.call("edit_file", path=path, edits=GROW)).code == "ok"


async def test_parallel_edits_of_one_file_under_two_spellings_are_all_kept(agent, files):
    (files / "a.txt").write_text("".join(f"<{number}>" for number in range(8)))
    spellings = ["a.txt", str(files / "a.txt")] * 4
    edits = [[{"oldText": f"<{number}>", "newText": str(number)}] for number in range(8)]
    await asyncio.gather(*[agent.call("edit_file", path=at, edits=it) for at, it in zip(spellings, edits, strict=True)])
    assert (files / "a.txt").read_text() == "01234567"


@pytest.mark.parametrize(("lose", "code"), [("reply", "reconciled"), ("request", "ok")])
async def test_a_lost_edit_or_move_ends_up_done_once(agent, files, lose, code):
    (files / "a.txt").write_bytes("é\0\r\nend\r\n".encode())
    assert (await agent.call("edit_file", path="a.txt", edits=GROW, lose=lose)).code == code
    assert (await agent.call("move_file", source="a.txt", destination="b.txt", lose=lose)).code == code
    assert {path.name: path.read_text() for path in files.iterdir()} == {"b.txt": "é\0\nmore\nend\n"}


@pytest.mark.parametrize(("tool", "change"), [("edit_file", {"edits": GROW}), ("write_file", {"content": "ours"})])
async def test_a_write_that_someone_may_have_written_over_is_not_sent_again(agent, files, tool, change):
    (path := files / "a.txt").write_text("end")
    answer = await agent.call(
        tool, path="a.txt", **change, lose="request", meanwhile=lambda: path.write_text("the end")
    )
    assert (answer.code, path.read_text(), agent.sent) == ("outcome_unknown", "the end", [tool])


async def test_the_ledger_holds_nothing_of_what_a_file_held_before(agent, files, tmp_path):
    (files / "a.txt").write_text("a-private-line")
    assert (await agent.call("write_file", path="a.txt", content="new", lose="reply")).code == "reconciled"
    await agent.__aexit__()
    assert not any(b"a-private-line" in path.read_bytes() for path in tmp_path.glob("ledger.db*") if path.is_file())


async def test_a_destination_that_someone_else_made_does_not_confirm_a_move(agent, files):
    (files / "a.txt").write_text("ours")
    answer = await agent.call(
        "move_file", source="a.txt", destination="b.txt", lose="request", meanwhile=(files / "b.txt").touch
    )
    assert (answer.code, agent.sent) == ("outcome_unknown", ["move_file"])


async def test_an_edit_runs_again_after_its_reverse_and_is_replayed_while_it_is_in_place(agent, files):
    (files / "a.txt").write_text("A")

    async def edit(old, new):
        return (await agent.call("edit_file", path="a.txt", edits=[{"oldText": old, "newText": new}])).code

    codes = [await edit("A", "B"), await edit("B", "A"), await edit("A", "B"), await edit("A", "B")]
    assert codes == ["ok", "ok", "ok", "replayed"]
    assert (files / "a.txt").read_text() == "B"


@pytest.mark.parametrize(
    "old", [bytes(range(256)) * 4000, b"a line\n" * 3_000_000], ids=["binary", "too large to read"]
)
async def test_any_file_can_be_written_over(agent, files, old):
    (files / "a").write_bytes(old)
    assert (await agent.call("write_file", path="a", content="new")).code == "ok"
    assert (files / "a").read_text() == "new"
