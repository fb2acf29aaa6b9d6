import uuid

import pytest

from support.puppet import Puppet
from support.wire import MCP, Answer, RpcError, StdioClient, until

TASKS = {"extensions": {MCP + "tasks": {}}}


async def start(client, **arguments):
    task = await client.call("change", arguments, key=uuid.uuid4().hex)
    assert (task["resultType"], task.get("status")) == ("task", "working"), task
    return {"taskId": task["taskId"]}


async def reaches(client, task, status):
    async def state():
        found = await client.request("tasks/get", task)
        return found["status"] == status and found

    return await until(state)


async def test_a_write_that_awaits_approval_is_a_task_that_survives_a_restart(tmp_path, wrap):
    puppet = Puppet(tmp_path, "both")
    command = wrap(puppet, "--approve", "change")
    async with StdioClient(command, stateless=True, capabilities=TASKS) as client:
        assert MCP + "tasks" in client.server["capabilities"]["extensions"]
        approved, cancelled, dismissed = [await start(client, n=n, do="elicit") for n in range(3)]
        await reaches(client, approved, "working")
        await client.kill()

    async with StdioClient(command, stateless=True, capabilities={**TASKS, "elicitation": {}}) as client:

        async def answer(task, response):
            requests = (await reaches(client, task, "input_required"))["inputRequests"]
            await client.request("tasks/update", {**task, "inputResponses": dict.fromkeys(requests, response)})

        await client.request("tasks/cancel", cancelled)
        await reaches(client, cancelled, "cancelled")
        await answer(dismissed, {"action": "cancel"})
        await reaches(client, dismissed, "working")
        await answer(approved, {"action": "accept", "content": {"approve": True}})
        await answer(approved, {"action": "accept", "content": {"word": "the server's own question"}})
        result = Answer((await reaches(client, approved, "completed"))["result"])
        assert result.code == "ok"
        assert result.value["elicit"]["result"]["content"] == {"word": "the server's own question"}
        with pytest.raises(RpcError, match="no such task"):
            await client.request("tasks/get", {"taskId": "unknown"})
    assert {call["arguments"]["n"] for call in puppet.calls("change")} == {0}
    assert MCP + "tasks" not in puppet.record.read_text()


async def test_reconciliation_is_a_task_or_progress_and_an_ordinary_error_is_neither(tmp_path, serve):
    lookup = {"tool": "look", "arguments": {"do": "gate:found"}, "matches": "[result]", "unique": True}
    tools = {"change": {"reconcile": {"lookups": [lookup]}}, "turncoat": {"mode": "write"}}
    puppet, failing = Puppet(tmp_path), {"reply": {"isError": True, "content": [{"type": "text", "text": "No"}]}}
    async with StdioClient(serve(servers={"puppet": puppet.config}, tools=tools), stateless=True) as client:
        waiting = client.spawn(client.call("change", {**failing, "n": 1}, key="a", meta={"progressToken": "p"}))
        await until(lambda: client.heard("progress"))
        client.capabilities = TASKS
        task = await start(client, **failing)
        assert (await client.call("turncoat", failing)).code == "outcome_unknown"
        puppet.open_gate("found")
        assert Answer((await reaches(client, task, "completed"))["result"]).code == "reconciled"
        assert (await waiting).code == "reconciled"
