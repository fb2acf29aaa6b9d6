"""People who share one credential make random calls. Nothing that one of them wrote or was given may reach another."""

import json
from collections import Counter
from random import Random

import pytest

from onceward.policy.callers import ACTS_FOR_USERS
from onceward.server.mcp.session import Session
from support.hosted import token
from support.wire import Client
from support.world import GATEWAY, UNCLEAR

# Each person puts one of these words in all that they write. They are plain words, so that calls look like rewordings.
WORDS = ("walrus", "juniper", "quartz")
SENTENCES = ("Please refund the broken kettle, {}", "please refund the broken kettle {}!", "Book a table for {}")
CALLS = 90
CONFIG = {
    "runs": {},
    "reply_within": "1s",
    "tools": {
        "create_ticket": {"identity": ["customer"], "approval": {"when": "args.amount > 1"}},
        "open_task": {"rollback": {"strategy": "compensate", "tool": "close_ticket", "arguments": {"id": 1}}},
        "spawn": {"approval": "required"},
    },
}


class LocalClient(Client):
    """A session with a proxy in this process, with no transport between."""

    def __init__(self, proxy, **options):
        super().__init__(**options)
        self._session = Session(proxy.dispatcher(), proxy.caller, lambda sent: self._take(json.loads(json.dumps(sent))))

    async def connect(self):
        pass

    async def send(self, message):
        self._session.receive(message)


class Person:
    def __init__(self, client, word, named_by):
        self.client, self.word, self.named_by = client, word, named_by
        self.step_ids = []
        self.object_ids = []
        self.run = None
        self.received = []

    async def call(self, tool, arguments):
        meta = {}
        match self.named_by:
            case "conversation" | "end-user":
                meta[f"onceward/{self.named_by}"] = f"about-{self.word}"
            case "argument":
                arguments = arguments | {"onceward_conversation": f"about-{self.word}"}
            case "submission" if self.run:
                meta["onceward/run"] = self.run
        answer = await self.client.call(tool, arguments, meta=meta)
        # A refusal may repeat the id that it was asked about.
        self.received.append(json.dumps(answer).replace(rf"there is no step \"{arguments.get('step')}\"", ""))
        return answer

    async def write(self, random):
        text = random.choice(SENTENCES).format(self.word)
        tool, arguments = random.choice(
            [
                ("create_ticket", {"title": text, "customer": random.choice("abcdef"), "amount": random.randint(1, 2)}),
                ("open_task", {"title": text}),
                ("open_task", {"title": text}),
                ("spawn", {"task": text}),
            ]
        )
        key = random.choice([{}, {}, {"idempotency_key": random.choice("12")}, {"onceward_key": random.choice("123")}])
        answer = await self.call(tool, arguments | key)
        if step_id := answer.step.get("id"):
            self.step_ids.append(step_id)
        if answer.code == "ok":
            self.object_ids.append(str(answer.value["id"]))
        return answer

    async def use_built_in_tool(self, random, step_id):
        findings = [{"finding": finding, "evidence": f"{self.word} looked"} for finding in ("withdrawn", "applied")]
        tool, more = random.choice([("status", {}), ("undo", {}), *(("resolve", finding) for finding in findings)])
        return await self.call(f"onceward_{tool}", {"step": step_id, **more})


@pytest.mark.parametrize("named_by", ["conversation", "argument", "end-user", "submission", "nothing"])
@pytest.mark.parametrize("way", ["in process", "handshake", "stateless"])
async def test_no_text_of_one_person_is_in_any_answer_to_another(world, hosts, way, named_by):
    random = Random(f"{way} {named_by}")
    credential = {"token": token("service"), "tenant": "acme", "principal": "service", "roles": [ACTS_FOR_USERS]}
    host = await hosts.open(auth={"tokens": [credential]}, **CONFIG)

    async def connect():
        options = {"answer": lambda *_: {"action": "cancel"}}
        if way == "in process":
            return await world.enter(LocalClient(host.proxy, **options))
        return await host.client(token("service"), way, **options)

    # People who are named all use one session, as they would behind an agent service.
    shared_client = None if named_by == "nothing" else await connect()
    people = [Person(shared_client or await connect(), word, named_by) for word in WORDS]
    if named_by == "submission":
        for person in people:
            begun = await person.call("onceward_begin_run", {"submission_id": f"mail-{person.word}"})
            person.run = begun["structuredContent"]["run"]

    codes = Counter()
    for _ in range(CALLS):
        person, other = random.sample(people, 2)
        asked_before = len(person.client.questions)
        choice = random.random()
        if choice < 0.1 and other.step_ids and named_by != "nothing":
            answer = await person.use_built_in_tool(random, random.choice(other.step_ids))
            assert answer.code == "invalid_arguments"
        elif choice < 0.2 and person.step_ids:
            await person.use_built_in_tool(random, random.choice(person.step_ids))
        else:
            if random.random() < 0.2:
                world.desk.next_write("apply", random.choice([GATEWAY, UNCLEAR, ("error", "403 Forbidden")]))
            codes[(await person.write(random)).code] += 1
        person.received.append(json.dumps(person.client.questions[asked_before:]))

    steps = await world.steps()
    for person in people:
        seen = "\n".join(person.received)
        assert person.word in seen, "the test would not notice a quotation"
        for other in people:
            if other is not person:
                private = (other.word, other.run, *other.step_ids, *other.object_ids)
                assert [text for text in private if text and text in seen] == []
    assert len(steps) > 10 and codes.keys() >= {"approval_pending", "key_conflict", "outcome_unknown"}
