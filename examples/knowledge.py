"""A search that fans out only so far, a run that pauses on stale sources, and a stale note that is not retried."""

import asyncio
import os
import time

from stage import stage


def branches(*sources: str) -> list[dict[str, object]]:
    return [{"task": source, "tools": ["search"], "token_budget": 4000} for source in sources]


async def main() -> None:
    async with stage("knowledge") as it:
        synced = it.data / "synced"
        synced.touch()
        run = (await it.agent("onceward_begin_run")).value["run"]
        why = {"run": run, "delegation_reason": "The sources can be searched apart."}

        it.say("Three subagents at once are refused before any starts. Two may go, and may only search.")
        await it.agent("onceward_delegate", **why, branches=branches("wiki", "tickets", "chat"))
        launched = (await it.agent("onceward_delegate", **why, branches=branches("wiki", "tickets"))).value["branches"]
        await it.agent("remember", note="A subagent's guess.", onceward_run=launched[0]["handle"])
        for branch in launched:
            await it.agent("search", source=branch["task"], query="refund", onceward_run=branch["handle"])
            await it.client.call_tool("onceward_finish", {"run": branch["handle"], "tokens_used": 900})
        await it.agent("remember", note="Refunds take 5 to 7 days.", onceward_run=run)

        it.say("The memory asks for a 10 min wait. The note would be stale by then, so it is not retried.")
        await it.agent("remember", note="Today's price is 12.", onceward_run=run)

        it.say("The sources go stale. The next note waits for a person, and the run pauses with it.")
        os.utime(synced, (time.time(), time.time() - 72 * 3600))
        held = (await it.agent("remember", note="The office is closed on Fridays.", onceward_run=run)).step["id"]
        await it.agent("search", source="wiki", query="office", onceward_run=run)

        it.say("A person refreshes the sources and turns the note down. The run goes on.")
        synced.touch()
        await it.person("deny", held, "--note", "Search again.", "--yes")
        await it.agent("search", source="wiki", query="office", onceward_run=run)
        await it.person("runs")

        it.say("What the memory holds:")
        print(*(await it.client.call_tool("recall")).structured_content["notes"], sep="\n")


asyncio.run(main())
