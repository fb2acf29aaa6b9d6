"""Delivering the outbox: webhooks to their receivers, and calls into the ledger as steps."""

import asyncio
import logging
from dataclasses import dataclass, field

from onceward.capabilities.interfaces import CannotAsk
from onceward.common.values import Json
from onceward.lifecycle.admission import Blocked, Stopped
from onceward.policy.callers import Caller
from onceward.policy.step import Refusal
from onceward.runtime import answers
from onceward.runtime.background import webhooks
from onceward.runtime.calls import Call
from onceward.runtime.services import Services
from onceward.runtime.write.admit import WriteHandler
from onceward.runtime.write.prepare import Origin, PreparedWrite
from onceward.store.tables import outbox
from onceward.store.tables.outbox import OutboxMessage

log = logging.getLogger(__name__)

AT_ONCE = 16
FIRST_PAUSE = 1.0
GROWTH = 3
LONGEST_PAUSE = 4 * 3600


@dataclass(frozen=True, slots=True)
class NoPeer:
    """A caller that is not there to be asked or told anything."""

    caller: Caller
    capabilities: Json = field(default_factory=dict)
    stateless: bool = False
    wants_progress: bool = False

    async def ask(self, requests: Json) -> Json:
        raise CannotAsk("nobody is there to answer")

    def notify(self, method: str, params: Json) -> None:
        pass


class OutboxWorker:
    def __init__(self, services: Services, writes: WriteHandler) -> None:
        self._services, self._writes = services, writes
        self.room = AT_ONCE
        self.configure()

    def configure(self) -> None:
        services, catalog = self._services, self._services.catalog
        self._webhooks = {
            outbox.webhook_address(catalog.namespace(server), name): webhook
            for server in catalog.servers.values()
            for name, webhook in services.config.notify.items()
        }
        self._servers = [
            (address, server)
            for route, server in catalog.routes.items()
            for address in (route, outbox.server_address(catalog.namespace(server), server.name))
        ]

    def addresses(self) -> list[str]:
        """What can be delivered now. A call waits until its server has said which tools it has."""
        up = {address for address, server in self._servers if not server.problem}
        return [*up, *self._webhooks] if self.room else []

    def start(self, letter: OutboxMessage) -> "asyncio.Task[None]":
        self.room -= 1
        return self._services.background.spawn(self._deliver(letter), awaited_at_shutdown=False)

    async def _deliver(self, letter: OutboxMessage) -> None:
        try:
            await (self._post(letter) if letter.kind == "webhook" else self._call(letter))
        finally:
            self.room += 1

    async def _post(self, letter: OutboxMessage) -> None:
        services = self._services
        if (webhook := self._webhooks.get(letter.address)) is None:
            await self._undelivered(letter, "its webhook is no longer configured", None)
            return
        failure = await webhooks.post(
            webhook, letter, services.store.clock(), services.config.link_to(letter.step or "")
        )
        if failure is None:
            await services.background.write_until_committed(outbox.delivered, letter.id)
            return
        pause = min(FIRST_PAUSE * GROWTH ** min(letter.attempts - 1, 20), LONGEST_PAUSE) * (
            1 + services.random.random() / 4
        )
        again = letter.attempts < webhook.max_attempts and not failure.final
        await self._undelivered(
            letter, failure.reason, max(pause, min(failure.retry_after, LONGEST_PAUSE)) if again else None
        )

    async def _call(self, letter: OutboxMessage) -> None:
        """Admitting the call marks the letter delivered, in the same transaction."""
        services, body = self._services, outbox.body_of(letter)
        catalog = services.catalog.of(letter.tenant)
        tool, server = catalog.named(body["server"], body["tool"]), catalog.servers.get(body["server"])
        if tool is None and server and server.problem and not server.config.tenants:
            # It was another tenant's connection to this server that was up.
            await self._undelivered(letter, server.problem, FIRST_PAUSE)
            return
        contract = tool.contract_for(body["arguments"]) if tool else None
        if tool is None or contract is None or contract.mode != "write":
            await self._undelivered(letter, f"{body['server']} has no write tool {body['tool']}", None)
            return
        call = Call(tool.listed_name, body["arguments"], NoPeer(Caller(letter.tenant, body["principal"])))
        call.key = body.get("program_key")
        age = max(services.store.clock() - letter.created, 0)
        key = body.get("key") or (None if call.key else letter.id)
        origin = Origin(key, body.get("undoes"), body.get("review", False), letter.id, age, body.get("until"))
        outcome = await self._writes.admit(PreparedWrite(services, tool, contract, call, origin))
        if isinstance(outcome, Refusal):
            await self._undelivered(letter, outcome.reason, outcome.retry_after)
        elif isinstance(outcome, Stopped | Blocked):
            await self._undelivered(letter, answers.not_run(services, outcome, tool.route).text, None)

    async def _undelivered(self, letter: OutboxMessage, reason: str, retry_after: float | None) -> None:
        if retry_after is None:
            log.warning("%s is a dead letter; see `onceward outbox`", letter.id)
        await self._services.background.write_until_committed(outbox.undelivered, letter.id, reason, retry_after)
