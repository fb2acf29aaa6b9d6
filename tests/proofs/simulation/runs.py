"""How an agent begins a run, delegates branches of it, and finishes them."""

import asyncio
import contextlib

from .record import Run

MAX_TRIES = 6


class RunHolder:
    """One agent's run. In an episode without runs it does nothing."""

    def __init__(self, episode, client, submission):
        self._episode = episode
        self._random = episode.random
        self._client = client
        self._submission = submission
        self._root = None

    @contextlib.asynccontextmanager
    async def handle_for(self, job):
        """Give the handle under which to do a job: that of the run, or of a branch that is launched for it."""
        if self._episode.has_runs and self._root is None:
            await self._begin()
        if self._root is None:
            yield None
            return
        branch = await self._delegate(job) if self._random.random() < 0.4 else None
        yield branch or self._root
        # Some branches are never finished, and some agents go on calling after they have finished their run.
        if branch and self._random.random() < 0.7:
            await self._call("onceward_finish", run=branch, tokens_used=self._random.randrange(100))
        if self._random.random() < 0.03:
            await self._call("onceward_finish", run=self._root)

    async def _begin(self):
        self._root = (await self._call("onceward_begin_run", submission_id=self._submission)).get("run")
        if self._root:
            self._episode.record.runs[self._root] = Run(self._root, self._root, self._episode.now)

    async def _delegate(self, job):
        """Ask for some branches, perhaps more than the limits allow. Return the first one's handle, if there is one."""
        random = self._random
        tools = [job.tool.name] if random.random() < 0.9 else ["some_other_tool"]
        tokens = random.choice([50, 100, 300])
        wanted = [
            {"task": f"{job.intent.name} part {number}", "tools": tools, "token_budget": tokens}
            for number in range(random.choice([1, 1, 1, 2, 3]))
        ]
        wanted[0]["resources"] = [job.subject.file] if "resource" in job.tool.contract else []
        answer = await self._call("onceward_delegate", run=self._root, delegation_reason="speed", branches=wanted)
        handles = [branch["handle"] for branch in answer.get("branches", ())]
        for handle in handles:
            self._episode.record.runs[handle] = Run(handle, self._root, self._episode.now, tools, tokens)
        return handles[0] if handles else None

    async def _call(self, tool, **arguments):
        """Call a built-in tool until it answers, and return its structured result, which is empty if it refused."""
        for _ in range(MAX_TRIES):
            call = await self._client.call(None, tool, arguments)
            if call.code not in (None, "unavailable"):
                break
            await asyncio.sleep(2)
        return call.structured
