"""A refund that waits for approval, happens once, and is undone; and one that is past undoing."""

import asyncio

from stage import stage


async def main() -> None:
    async with stage("refund") as it:
        it.say("A large refund waits for a person.")
        large = (await it.agent("refund", order="A-1001", amount=480)).step["id"]
        await it.person("approve", large, "--yes")
        await it.agent("onceward_status", step=large, wait=60)

        it.say("The order cannot be refunded twice, even under a new key or for another amount.")
        await it.agent("refund", order="A-1001", amount=480, idempotency_key="second-try")
        await it.agent("refund", order="A-1001", amount=90)

        it.say("It has not been paid out, so it can be undone.")
        await it.person("undo", large, "--yes")

        it.say("A small refund needs nobody. This one is paid at once, which is its point of no return.")
        small = (await it.agent("refund", order="A-1002", amount=25, instant=True)).step["id"]
        await it.person("undo", small, "--yes")

        it.say("What the payment service holds:")
        for refund in (await it.client.call_tool("list_refunds")).structured_content["refunds"]:
            print(refund["id"], refund["order"], refund["amount"], refund["status"])


asyncio.run(main())
