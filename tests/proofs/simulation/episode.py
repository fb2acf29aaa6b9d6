"""One seed's world: faults for as long as its agents work, and then peace until the ledger is at rest."""

import asyncio
import json
import logging
import math
from random import Random
from unittest import mock

from onceward.runtime.background import worker

from .callers import Agent, Person
from .downstream import CALL_META, Desk
from .ledger import driver_at
from .loop import VirtualLoop
from .processes import Process
from .record import Record, Trouble

AGENTS, INTENTS_EACH = 50, 5
INTENTS = AGENTS * INTENTS_EACH
# The highest chance of each. A seed leaves some out altogether, so that one fault does not mask another.
CHANCES = {
    "misdeed": 0.6,
    "lag": 0.8,
    "bad_lookup": 0.3,
    "slow_connection": 0.06,
    "impatience": 0.4,
    "haste": 0.04,
    "kill": 0.012,
    "stall": 0.005,
    "fail_before_commit": 0.04,
    "fail_after_commit": 0.04,
    "jump": 0.08,
    "outage": 0.03,
    "down": 0.03,
    "stop": 0.04,
    "sudden_death": 0.04,
}
# Long enough for an hourly budget to let through all that waits for it.
PEACE = 3 * 3600
_COLUMNS = "id, tool, state, reason, detail, doubt, inbox, dismissed, task, owner, waiters, duplicates, attempts"


class Episode(logging.Handler):
    def __init__(self, seed, *, agents=AGENTS, chances=None):
        super().__init__()
        self.random = random = Random(seed)
        self.loop, self.record, self.desk = VirtualLoop(), Record(), Desk(self)
        drawn = {name: most * random.choice([0, 0.3, 1, 1]) for name, most in CHANCES.items()}
        self.chances, self._agents = drawn if chances is None else chances, agents
        self.hooked, self.leases = random.random() < 0.3, random.random() < 0.5
        self.processes, self.running = {}, []
        self.outage_until = self.down_until = 0.0
        self.peace = math.inf
        self._offset = 1_800_000_000.0

    @property
    def now(self):
        return self.loop.time()

    def clock(self):
        return self._offset + self.now

    def happens(self, name):
        return self.random.random() < self.chances.get(name, 0)

    def trouble(self, kind, process=None, lasting=0.0, seconds=0.0):
        self.record.troubles.append(Trouble(kind, process, self.now, self.now + lasting, seconds))

    def emit(self, logged):
        if logged.exc_info or logged.levelno >= logging.ERROR:
            self.record.errors.append(self.format(logged))

    def play(self, location):
        """`location` is an empty ledger."""
        log = logging.getLogger("onceward")
        self.loop.set_exception_handler(lambda _, context: self.record.errors.append(str(context)))
        with (
            driver_at(location, self.clock) as self.driver,
            mock.patch.multiple(log, handlers=[self], propagate=False, level=logging.WARNING),
        ):
            try:
                self.loop.run_until_complete(self._play())
            finally:
                self._end()
        return self.record

    async def _play(self):
        for _ in range(self.random.randint(1, 3)):
            Process(self)
        others = [asyncio.create_task(work) for work in (self._disturb(), Person(self).work())]
        sharing = self.random.choice([1, 1, 3])
        agents = [Agent(self, f"agent{number}", f"user{number // sharing}") for number in range(self._agents)]
        await asyncio.gather(*[agent.work(INTENTS_EACH) for agent in agents])
        self.chances, self.peace = {}, self.now
        for task in others:
            if not task.cancel():
                task.result()
        await asyncio.sleep(5)
        # An idle worker's looks are most of the cost of three hours, and it still wakes for whatever is due.
        with mock.patch.object(worker, "POLL", 300):
            await asyncio.sleep(PEACE)
        await self.driver._read(self._copy_ledger)

    async def _disturb(self):
        random = self.random
        while True:
            await asyncio.sleep(random.uniform(0, 2))
            if self.happens("jump"):
                self._offset += (seconds := random.choice([-40, -3, 3, 9, 15, 70, 700]) * random.uniform(0.8, 1.2))
                self.trouble("jump", seconds=seconds)
            if self.happens("outage"):
                self.outage_until = self.now + random.uniform(0, 12)
            if self.happens("down"):
                self.down_until = self.now + random.uniform(0, 15)
            for name, act in (("stop", Process.stop), ("sudden_death", Process.kill)):
                if self.running and self.happens(name):
                    act(random.choice(self.running))

    def _copy_ledger(self, tx):
        query = f"SELECT body, {_COLUMNS} FROM ow_steps_v2 JOIN ow_intents ON seq = ow_intents.step ORDER BY seq"
        for body, *row in tx.execute(query).fetchall():
            intent = json.loads(body)
            made = {"arguments": intent["arguments"], "call": intent["params"]["_meta"][CALL_META]}
            self.record.steps.append(dict(zip(_COLUMNS.split(", "), row, strict=True)) | made)
        self.record.slots = tx.execute("SELECT name, holder FROM ow_slots WHERE until > ?", (tx.now,)).fetchall()

    def _end(self):
        """Unwind every task, the dead processes' too, without adding to the record."""
        self.record, record = Record(), self.record

        async def unwind():
            for process in self.processes.values():
                process.kill = process.stall = lambda: None
                process.thaw()
            while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in tasks:
                    task.cancel()
                await asyncio.sleep(0.001)

        self.loop.run_until_complete(unwind())
        self.loop.close()
        self.record = record
