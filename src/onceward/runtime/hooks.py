"""Loading users' hooks, and running them within a time limit."""

import asyncio
import copy
import importlib
import inspect
import logging
from collections.abc import Callable, Iterable
from typing import Any, Literal, get_args

import anyio.to_thread

from onceward.common.values import InputError
from onceward.policy.hook_types import Refuse, Write
from onceward.policy.intent import Intent
from onceward.policy.step import Step

log = logging.getLogger(__name__)

HookName = Literal[
    "before_tool_call",
    "before_side_effect_commit",
    "on_approval_pause",
    "on_resume",
    "on_retry",
    "on_budget_exhausted",
    "on_trace_export",
]
HOOK_NAMES: tuple[HookName, ...] = get_args(HookName)
Hook = Callable[[Any], Any]


def load(reference: str) -> object:
    """Import the object that a `package.module:name` in the configuration's `hooks` refers to."""
    module, _, name = reference.partition(":")
    if not module or not name:
        raise InputError(f"the hook `{reference}` must be written as package.module:name")
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:
        raise InputError(f"cannot load the hook `{reference}`: {type(error).__name__}: {error}") from None


def _hooks_of(source: object) -> dict[HookName, Hook]:
    """Find the hooks that a source has: its attributes with a hook's name, and itself if it has such a name."""
    try:
        holder = source() if inspect.isclass(source) else source
    except Exception as error:
        raise InputError(f"cannot make a hook of the class {source}: {error}") from None
    found: dict[HookName, Hook] = {}
    for name in HOOK_NAMES:
        if callable(holder) and getattr(holder, "__name__", "") == name:
            found[name] = holder
        elif hasattr(holder, name):
            found[name] = getattr(holder, name)
    if not found:
        raise InputError(f"the hook {getattr(source, '__name__', source)} has none of: {', '.join(HOOK_NAMES)}")
    return found


class Hooks:
    """The user's hooks. `hooks[name]` is the list of those with that name, in the order in which they run."""

    def __init__(self, sources: Iterable[object], timeout: float) -> None:
        """Each source is a function named after a hook, or an object, class or module that has such functions."""
        self._timeout = timeout
        self._hooks: dict[HookName, list[Hook]] = {name: [] for name in HOOK_NAMES}
        for source in sources:
            for name, hook in _hooks_of(source).items():
                self._hooks[name].append(hook)

    def __getitem__(self, name: HookName) -> list[Hook]:
        return self._hooks[name]

    async def run(self, name: HookName, hook: Hook, record: object, allowed: tuple[type, ...] = ()) -> object:
        """Run one hook, and return its answer. That must be None or of an `allowed` type, if any types are given.

        A hook that raises, takes too long or gives any other answer is taken to have refused.
        """
        try:
            async with asyncio.timeout(self._timeout):
                answer = await _call(hook, copy.deepcopy(record))
        except TimeoutError:
            problem = f"did not answer within {self._timeout:g} s"
        except (Exception, SystemExit) as error:
            # The error's text may quote the call's arguments, so it is logged only when debugging.
            log.debug("the %s hook raised", name, exc_info=True)
            problem = f"raised {type(error).__name__}"
        else:
            if answer is None or not allowed or isinstance(answer, allowed):
                return answer
            problem = f"returned {type(answer).__name__}"
        log.warning("the %s hook %s %s", name, getattr(hook, "__qualname__", ""), problem)
        return Refuse(f"a {name} hook {problem}")

    async def refusal(self, name: HookName, record: Write) -> Refuse | None:
        """Run the hooks of this name until one refuses, and return its refusal."""
        for hook in self._hooks[name]:
            answer = await self.run(name, hook, record, (Refuse,))
            if isinstance(answer, Refuse):
                return answer
        return None

    async def inform(self, name: HookName, record: object) -> None:
        """Run all the hooks of this name, and ignore their answers."""
        for hook in self._hooks[name]:
            await self.run(name, hook, record)


async def _call(hook: Hook, record: object) -> object:
    """A plain function runs in a thread, so that one that blocks does not stop the proxy."""
    if inspect.iscoroutinefunction(hook):
        answer = hook(record)
    else:
        answer = await anyio.to_thread.run_sync(hook, record, abandon_on_cancel=True)
    return await answer if inspect.isawaitable(answer) else answer


def write_record(step: Step, intent: Intent) -> Write:
    """Describe a step for the hooks that follow its life."""
    return Write(
        step=step.id,
        server=step.server,
        tool=step.tool,
        arguments=intent.arguments,
        tenant=step.tenant,
        principal=step.principal,
        risk=step.risk,
        key=step.key,
        caller_key=step.caller_key,
        run=step.run,
        attempts=step.attempts,
        outcome=step.outcome,
        approver=step.approver,
        end_user=step.end_user,
        conversation=step.conversation,
    )
