"""A tool of each kind, for the helpdesk to offer. None has a hint, and the helpdesk can list nothing that they make."""

import pytest

from support.wire import until
from support.world import GATEWAY

WINDOW = 600
"""The default `repeat_window`."""
SQLITE_ONLY = pytest.mark.drivers("sqlite")


def tool(name, description, *arguments, **more):
    schema = {"type": "object", "properties": {argument: {"type": "string"} for argument in arguments}}
    return {"name": name, "description": description, "inputSchema": schema, **more}


TOOLS = [
    tool("get_weather", "Get the weather in a city", "city"),
    tool("update_thermostat", "Update the thermostat", "mode"),
    tool("run_command", "Run a shell command", "command"),
    tool("send_mail", "Send a mail", "to", "body", "priority"),
    tool("execute_sql", "Execute a SQL statement", "sql"),
]
CALLS = {
    "read": ("get_weather", {"city": "Oslo"}),
    "set": ("update_thermostat", {"mode": "heat"}),
    "act": ("run_command", {"command": "./release.sh staging"}),
    "create": ("send_mail", {"to": "kim@example.com", "body": "Your parcel leaves the depot today"}),
}
READ, SET, ACT, CREATE = CALLS.values()


def changed(call, **arguments):
    name, given = call
    return name, given | arguments


def keyed(call, key):
    """The call with a model's key."""
    return changed(call, idempotency_key=key)


async def start(world, *more_tools, **config):
    """Return an agent in front of a helpdesk that offers these tools."""
    world.desk.offer(*TOOLS, *more_tools)
    return await world.open(**config)


async def codes(agent, *calls):
    return [(await agent.call(*call)).code for call in calls]


async def miss_the_answer(world, agent, call, *, reply="reply"):
    """Make a call that takes effect, and whose reply comes only after its caller has left."""
    gate = f"gate-{len(world.desk.writes)}"
    world.desk.next_write("apply", ("wait", gate), reply)
    await world.give_up(agent.call(*call), writes=len(world.desk.writes) + 1)
    world.desk.open(gate)
    return await world.step(final=True)


async def leave_a_doubt(world, agent, call, **options):
    """Make a call that takes effect, and after which its server fails in a way that is a doubt on that kind."""
    world.desk.next_write("apply", GATEWAY if call[0] == "send_mail" else "exit")
    answer = await agent.call(*call, **options)
    assert answer.code == "outcome_unknown"
    return answer


async def waiting_callers(world, count):
    """Wait until so many calls are waiting for the latest step."""

    async def have_joined():
        return len((await world.step()).waiters.split()) == count

    await until(have_joined)
