"""The caller in a drill. It stands in for a model that wants one write done, and notes each answer that it gets."""

import asyncio
import secrets

from onceward.common.values import Json, visible
from onceward.drill.channel import ProcessEnded
from onceward.drill.proxy_process import ProxyProcess
from onceward.drill.samples import ScenarioError
from onceward.policy.replies import Answered
from onceward.policy.tool_schemas import KEY_ARGUMENT, RUN_ARGUMENT
from onceward.runtime.calls import STEP_META
from onceward.server.mcp.builtin_tools import MAX_WAIT

SUCCESS_CODES = ("ok", "replayed", "reconciled")


class Agent:
    proxy: ProxyProcess
    """The trial sets this, and sets it again after each restart."""

    def __init__(self, tool: str, *, awaits_approval: bool, is_program: bool) -> None:
        self._tool = tool
        self._is_program = is_program
        """It also gives its key as a program does. Only such a key is never free for another write."""
        self._run_argument: Json = {}
        self.awaits_approval = awaits_approval
        """Whether it goes on waiting for a write that needs approval. The trial approves the write only then."""
        self.key = ""
        self.new_key()
        self.pending_calls: set[asyncio.Task[None]] = set()
        self.made_a_call = False
        self.codes: list[str] = []
        """The code of each answer that it has had, in order."""
        self.last_text = ""

    @property
    def satisfied(self) -> bool:
        """Whether it has no reason to try again. A notice of a possible duplicate shows it the earlier write."""
        return any(code in SUCCESS_CODES or code == "possible_duplicate" for code in self.codes)

    def new_key(self) -> None:
        self.key = secrets.token_hex(8)

    async def begin_run(self) -> None:
        """Begin a run, which all its later calls name."""
        answer = await self.proxy.call("onceward_begin_run", {})
        if answer.is_error:
            raise ScenarioError(visible(answer.text, 300))
        self._run_argument = {RUN_ARGUMENT: answer.variables()["result"]["run"]}

    def start_call(self, arguments: Json) -> None:
        """Call the tool under the current key, without waiting for the answer."""
        self.made_a_call = True
        task = asyncio.create_task(self._call(arguments | self._run_argument | {KEY_ARGUMENT: self.key}, self.key))
        self.pending_calls.add(task)
        task.add_done_callback(self.pending_calls.discard)

    async def _call(self, arguments: Json, key: str) -> None:
        # A call stays with the process that it began on, and ends unanswered if that is killed.
        proxy = self.proxy
        try:
            answer = await proxy.call(self._tool, arguments, key if self._is_program else None)
            if _code(answer) == "approval_pending" and self.awaits_approval:
                answer = await proxy.call("onceward_status", {"step": _step(answer)["id"], "wait": MAX_WAIT})
        except ProcessEnded:
            return
        self.codes.append(_code(answer))
        self.last_text = visible(answer.text, 400)


def _step(answer: Answered) -> Json:
    meta = (answer.result or {}).get("_meta") or {}
    step: Json = meta.get(STEP_META, {})
    return step


def _code(answer: Answered) -> str:
    """An answer that came through no guard has no step, and is only `ok` or `error`."""
    return str(_step(answer).get("code", "error" if answer.is_error else "ok"))
