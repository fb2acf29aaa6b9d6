"""The caller in a drill: a model that wants its write done, and tries again until it hears that it is."""

import asyncio
import secrets

from onceward.common.values import Json, visible
from onceward.drill.channel import Gone
from onceward.drill.samples import Trouble
from onceward.drill.subject import Subject
from onceward.policy.replies import Answered
from onceward.policy.tool_schemas import KEY_ARGUMENT, RUN_ARGUMENT
from onceward.runtime.calls import STEP_META
from onceward.server.mcp.builtin_tools import MAX_WAIT

SUCCESS = ("ok", "replayed", "reconciled")


class Agent:
    subject: Subject

    def __init__(self, tool: str, *, awaits_approval: bool) -> None:
        self._tool = tool
        self._run: Json = {}
        self.awaits_approval = awaits_approval
        self.key = ""
        self.new_key()
        self.calls: set[asyncio.Task[None]] = set()
        """Those with no answer yet."""
        self.made_a_call = False
        self.codes: list[str] = []
        """The answers that it has heard."""
        self.last_text = ""

    @property
    def satisfied(self) -> bool:
        """A notice of a possible duplicate shows the earlier write, and going past it repeats on purpose."""
        return any(code in (*SUCCESS, "possible_duplicate") for code in self.codes)

    def new_key(self) -> None:
        self.key = secrets.token_hex(8)

    async def begin_run(self) -> None:
        answer = await self.subject.call("onceward_begin_run", {})
        if answer.is_error:
            raise Trouble(visible(answer.text, 300))
        self._run = {RUN_ARGUMENT: answer.variables()["result"]["run"]}

    def start(self, arguments: Json) -> None:
        self.made_a_call = True
        self.calls.add(task := asyncio.create_task(self._call(arguments | self._run | {KEY_ARGUMENT: self.key})))
        task.add_done_callback(self.calls.discard)

    async def _call(self, arguments: Json) -> None:
        subject = self.subject
        try:
            answer = await subject.call(self._tool, arguments)
            if _code(answer) == "approval_pending" and self.awaits_approval:
                answer = await subject.call("onceward_status", {"step": _step(answer)["id"], "wait": MAX_WAIT})
        except Gone:
            return
        self.codes.append(_code(answer))
        self.last_text = visible(answer.text, 400)


def _step(answer: Answered) -> Json:
    step: Json = ((answer.result or {}).get("_meta") or {}).get(STEP_META, {})
    return step


def _code(answer: Answered) -> str:
    return str(_step(answer).get("code", "error" if answer.is_error else "ok"))
