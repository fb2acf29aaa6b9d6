"""Input far past each limit, sent to one proxy that the system holds to a cap on memory."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from onceward.common.values import InputError
from onceward.lifecycle.waiters import MAX_WAITERS
from onceward.runtime.load_config import load_config
from onceward.server.mcp.session import MAX_IN_FLIGHT
from support.wire import RpcError, until
from support.world import A

MIB = 2**20
ROOM = 256 * MIB


async def capped(world, contract=None):
    """A proxy that may take only `ROOM` more than it has after its first write. Only Linux can cap another process."""
    client = await world.serve(contract)
    assert (await client.call("open_task", A)).ok
    if sys.platform == "linux":
        import resource

        pages = int(Path(f"/proc/{client.process.pid}/statm").read_text().split()[5])
        cap = pages * os.sysconf("SC_PAGE_SIZE") + ROOM
        resource.prlimit(client.process.pid, resource.RLIMIT_DATA, (cap, cap))
    return client


async def is_unharmed(world, client, writes=2):
    assert (await client.call("run_tests")).ok
    assert len(world.desk.writes) == writes
    assert "Traceback" not in client.program.log


@pytest.mark.parametrize(
    ("piece", "count", "cause"),
    [(b" " * MIB, 2 * ROOM // MIB, "larger than 32 MiB"), (b"[" * MIB, 30, "nested deeper")],
    ids=["size", "nesting"],
)
async def test_a_message_past_a_limit_is_refused_by_its_id(world, piece, count, cause):
    client = await capped(world)
    pipe = client.process.stdin
    pipe.write(b'{"jsonrpc":"2.0","id":"big","method":"tools/call","params":{"name":"create_ticket","arguments":')
    for _ in range(count):
        pipe.write(piece)
        await pipe.drain()
    pipe.write(b"}}\n")
    (refusal,) = await until(lambda: client.strays)
    assert refusal["id"] == "big" and cause in refusal["error"]["message"]
    await is_unharmed(world, client)


async def test_a_long_key_is_refused(world):
    client, key = await capped(world), "k" * (16 * MIB)
    for answer in (
        await client.call("create_ticket", A | {"idempotency_key": key}),
        await client.call("create_ticket", A, key=key),
        await client.call("onceward_status", {"step": key}),
    ):
        assert answer.code == "invalid_arguments" and len(answer.text) < 1000
    await is_unharmed(world, client)


@pytest.mark.windows_lacks("FIFO")
async def test_a_request_past_the_number_in_flight_is_refused(world):
    client = await capped(world)
    os.mkfifo(stopper := world.desk.folder / "reads.jsonl")  # The helpdesk hangs as it notes its first read.
    reads = [client.spawn(client.call("find_tickets")) for _ in range(MAX_IN_FLIGHT)]
    await asyncio.sleep(0)
    with pytest.raises(RpcError, match="requests are running"):
        await client.call("create_ticket", A)
    with (held := stopper.rename(stopper.with_suffix(".held"))).open("rb"):
        assert all(answer.ok for answer in await asyncio.gather(*reads))
    held.unlink()
    await is_unharmed(world, client)


async def test_a_call_past_the_number_that_may_wait_for_one_write_is_answered_at_once(world):
    client = await capped(world)
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    calls = [client.spawn(client.call("create_ticket", A)) for _ in range(MAX_WAITERS)]
    await asyncio.sleep(0)
    assert (await client.call("create_ticket", A)).code == "in_progress"
    world.desk.open("gate")
    assert all(answer.ok for answer in await asyncio.gather(*calls))
    await is_unharmed(world, client, writes=3)


async def test_an_expression_that_costs_too_much_takes_its_strict_branch(world):
    when = "args.tags.exists(tag, tag in args.known) || args.body.replace('a', args.body) == ''"
    rule = {"when": "findAll(text, '(a|aa)+$') != []", "outcome": "validation_failure"}
    client = await capped(world, {"approval": {"when": when}, "outcomes": [rule]})
    for arguments in (
        {"tags": list(range(9000)), "known": [-1] * 500_000, "body": ""},
        {"tags": [], "known": [0] * 2_000_000, "body": ""},
        {"tags": [], "known": [], "body": "a" * MIB},
    ):
        # With no key, a call after a slow answer could be taken for a rewording.
        answer = await client.call("create_ticket", A | arguments, key=f"call-{len(arguments['known'])}")
        assert answer.code == "approval_pending"
    world.desk.next_write("apply", ("error", "a" * 200 + "!"))
    assert (await client.call("create_ticket", A | {"tags": [], "known": [], "body": "b"})).code == "outcome_unknown"
    await is_unharmed(world, client, writes=3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#" * 2 * MIB, "at most 1048576 bytes"),
        ("[" * 100_000, "50 levels"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20)), "200000 values"),
        (f"tools: {{a: {{cost: '{'1 + ' * 2000}1'}}}}", "at most 4000 characters"),
    ],
    ids=["size", "nesting", "aliases", "expression"],
)
def test_a_configuration_past_a_limit_is_refused(tmp_path, text, cause):
    (path := tmp_path / "onceward.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_config(path)
