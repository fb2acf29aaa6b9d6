"""An alert that is delivered twice wakes one person once, and a doubtful update goes to a person."""

import asyncio

from stage import stage


async def main() -> None:
    async with stage("incident") as it:
        it.say("An alert arrives, and the agent escalates it.")
        run = (await it.agent("onceward_begin_run", submission_id="alert-7731")).value["run"]
        page = {"incident": "INC-42", "team": "database", "onceward_run": run}
        await it.agent("escalate", **page, summary="Replica lag is 9 min")

        it.say("The alert is delivered again. The agent learns what it has done, and a reworded page is stopped.")
        await it.agent("onceward_begin_run", submission_id="alert-7731")
        await it.agent("escalate", **page, summary="The replica is 11 min behind")

        it.say("A status update gets a 502. It may have gone out, so neither a retry nor the agent's word settles it.")
        update = {"text": "Some reads are slow. We are on it.", "onceward_run": run}
        step = (await it.agent("post_update", **update)).step["id"]
        await it.agent("post_update", **update, idempotency_key="second-try")
        await it.agent("onceward_resolve", step=step, finding="not_applied", evidence="It gave an error.")

        it.say("A person looks at the status page, and decides.")
        await it.person("queue")
        await it.person("resolve", step, "applied", "--note", "It is on the status page.", "--yes")
        await it.agent("onceward_status", step=step)

        it.say("What the on-call service holds:")
        history = (await it.client.call_tool("history")).structured_content
        print(f"pages: {len(history['pages'])}, updates: {len(history['updates'])}")


asyncio.run(main())
