"""Delivering the outbox's messages. A webhook is posted to its receiver, and a call is admitted as a step."""

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping

from onceward.capabilities.interfaces import Downstream
from onceward.lifecycle.admission import Blocked, Stopped
from onceward.policy.callers import Caller
from onceward.policy.refusals import Refusal
from onceward.reports import webhook_view
from onceward.runtime import answers
from onceward.runtime.background import webhooks
from onceward.runtime.calls import Call, NoPeer
from onceward.runtime.services import Services
from onceward.runtime.write.admit import WriteHandler
from onceward.runtime.write.prepare import Origin, PreparedWrite
from onceward.store.tables import outbox, targets
from onceward.store.tables.outbox import OutboxMessage
from onceward.store.tx import Tx

log = logging.getLogger(__name__)

# This limit is for each address, so that a receiver which hangs delays only its own messages.
MAX_DELIVERIES_AT_ONCE = 16
# The seconds before a failed webhook is tried again: the first pause, its growth with each attempt, and its limit.
FIRST_PAUSE = 1.0
PAUSE_GROWTH = 3
LONGEST_PAUSE = 4 * 3600
# The pause has reached its limit long before this. The cap keeps the power from overflowing.
_MAX_EXPONENT = 20


class OutboxWorker:
    """Delivers the messages that the `Worker` has claimed for this process."""

    def __init__(self, services: Services, writes: WriteHandler) -> None:
        self._services = services
        self._writes = writes
        self._running: Counter[str] = Counter()
        """How many deliveries are under way, by address."""
        self.configure()

    def configure(self) -> None:
        """Work out which outbox addresses belong to this proxy's webhooks and servers."""
        config, catalog = self._services.config, self._services.catalog
        self._webhooks = {
            outbox.webhook_address(catalog.namespace(server), name): webhook
            for server in catalog.servers.values()
            for name, webhook in config.notify.items()
        }
        # A call is addressed either to one exact route, or to whichever target a server's name has.
        self._servers: list[tuple[str, Downstream]] = []
        # The addresses of calls that name no namespace and may be this proxy's, with its namespace and the server.
        self._default_addresses: dict[str, tuple[str, str]] = {}
        for route, server in catalog.served.items():
            namespace = catalog.namespace(server)
            self._servers += [(route, server), (outbox.server_address(namespace, server.name), server)]
            if namespace != server.name:
                address = outbox.default_address(server.name)
                self._servers.append((address, server))
                self._default_addresses[address] = (namespace, server.name)

    def capacities(self) -> dict[str, int]:
        """The addresses that can be delivered to now, each with the number of deliveries that may start.

        A call waits until its server is up and has listed its tools.
        """
        servers_up = [address for address, server in self._servers if not server.problem]
        room = {address: MAX_DELIVERIES_AT_ONCE - self._running[address] for address in [*servers_up, *self._webhooks]}
        return {address: count for address, count in room.items() if count > 0}

    def next_due(self, tx: Tx, capacities: Mapping[str, int]) -> float | None:
        return outbox.next_due(tx, [address for address in capacities if self._may_take(tx, address)])

    def take(self, tx: Tx, capacities: Mapping[str, int]) -> list[OutboxMessage]:
        return outbox.take(tx, {address: most for address, most in capacities.items() if self._may_take(tx, address)})

    def _may_take(self, tx: Tx, address: str) -> bool:
        """A call that names no namespace is left alone if it could be meant for another project's server."""
        if address not in self._default_addresses:
            return True
        namespace, server = self._default_addresses[address]
        has_messages = outbox.next_due(tx, [address]) is not None
        return has_messages and targets.default_namespace(tx, server) == namespace

    def start(self, message: OutboxMessage) -> "asyncio.Task[None]":
        self._running[message.address] += 1
        return self._services.background.spawn(self._deliver(message), awaited_at_shutdown=False)

    async def _deliver(self, message: OutboxMessage) -> None:
        try:
            if message.kind == "webhook":
                await self._post_webhook(message)
            else:
                await self._admit_call(message)
        finally:
            self._running[message.address] -= 1

    async def _post_webhook(self, message: OutboxMessage) -> None:
        services = self._services
        webhook = self._webhooks.get(message.address)
        if webhook is None:
            await self._record_failure(message, "its webhook is no longer configured", None)
            return
        console_url = services.config.link_to(message.step or "")
        payload = await services.store.read(webhook_view.payload, message, webhook, console_url)
        failure = await webhooks.post(webhook, message, payload, services.store.clock())
        if failure is None:
            await services.background.write_until_committed(outbox.delivered, message.id)
            return
        pause = max(self._backoff(message.attempts), min(failure.retry_after, LONGEST_PAUSE))
        try_again = message.attempts < webhook.max_attempts and not failure.permanent
        await self._record_failure(message, failure.reason, pause if try_again else None)

    def _backoff(self, attempts: int) -> float:
        pause = min(FIRST_PAUSE * PAUSE_GROWTH ** min(attempts - 1, _MAX_EXPONENT), LONGEST_PAUSE)
        jitter = 1 + self._services.random.random() / 4
        return float(pause * jitter)

    async def _admit_call(self, message: OutboxMessage) -> None:
        """Make the message's call a step. The commit that admits it also marks the message as delivered."""
        services = self._services
        body = outbox.body_of(message)
        catalog = services.catalog.of(message.tenant)
        server = catalog.servers.get(body["server"])
        tool = catalog.named(body["server"], body["tool"])
        if tool is None and server and server.problem and not server.config.tenants:
            # The message was claimed because another tenant's connection to this server is up. This tenant's is not.
            await self._record_failure(message, server.problem, FIRST_PAUSE)
            return
        contract = tool.contract_for(body["arguments"]) if tool else None
        if tool is None or contract is None or contract.mode != "write":
            await self._record_failure(message, f"{body['server']} has no write tool {body['tool']}", None)
            return

        caller = Caller(
            message.tenant,
            body["principal"],
            frozenset(body.get("roles", ())),
            end_user=body.get("end_user"),
            conversation=body.get("conversation"),
            has_jwt=body.get("has_jwt", False),
        )
        peer = NoPeer(caller)
        call = Call(tool.listed_name, body["arguments"], peer, key=body.get("program_key"))
        origin = Origin(
            # A message that has no key is known by its id, so that delivering it twice makes one step.
            key=body.get("key") or (None if call.key else message.id),
            undoes=body.get("undoes"),
            needs_review=body.get("review", False),
            outbox_id=message.id,
            age=max(services.store.clock() - message.created, 0),
            expires=body.get("until"),
        )
        outcome = await self._writes.admit(PreparedWrite(services, tool, contract, call, origin))
        if isinstance(outcome, Refusal):
            await self._record_failure(message, outcome.reason, outcome.retry_after)
        elif isinstance(outcome, Stopped | Blocked):
            await self._record_failure(message, answers.not_run(services, outcome, key="program").text, None)

    async def _record_failure(self, message: OutboxMessage, reason: str, retry_after: float | None) -> None:
        """With no `retry_after` the message becomes a dead letter, which only an operator can retry."""
        if retry_after is None:
            log.warning("gave up delivering %s; see `onceward outbox`", message.id)
        await self._services.background.write_until_committed(outbox.undelivered, message.id, reason, retry_after)
