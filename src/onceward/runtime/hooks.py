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
from onceward.policy.step import Intent, Step

log = logging.getLogger(__name__)

Name = Literal[
    "before_tool_call",
    "before_side_effect_commit",
    "on_approval_pause",
    "on_resume",
    "on_retry",
    "on_budget_exhausted",
    "on_trace_export",
]
NAMES: tuple[Name, ...] = get_args(Name)
Hook = Callable[[Any], Any]


def load(reference: str) -> object:
    """Import `package.module:name`."""
    module, _, name = reference.partition(":")
    if not module or not name:
        raise InputError(f"the hook `{reference}` must be written as package.module:name")
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:
        raise InputError(f"cannot load the hook `{reference}`: {type(error).__name__}: {error}") from None


class Hooks:
    def __init__(self, sources: Iterable[object], timeout: float) -> None:
        """Each source is a function named after a hook, or an object, class or module that has some."""
        self._timeout = timeout
        self._hooks: dict[Name, list[Hook]] = {name: [] for name in NAMES}
        for source in sources:
            try:
                holder = source() if inspect.isclass(source) else source
            except Exception as error:
                raise InputError(f"cannot make a hook of the class {source}: {error}") from None
            found = {name: getattr(holder, name) for name in NAMES if hasattr(holder, name)}
            found |= {name: holder for name in NAMES if callable(holder) and getattr(holder, "__name__", "") == name}
            if not found:
                raise InputError(f"the hook {getattr(source, '__name__', source)} has none of: {', '.join(NAMES)}")
            for name, hook in found.items():
                self._hooks[name].append(hook)

    def __getitem__(self, name: Name) -> list[Hook]:
        return self._hooks[name]

    async def run(self, name: Name, hook: Hook, record: object, allowed: tuple[type, ...] = ()) -> object:
        """Give a hook its own copy of the record. One that raises, hangs or answers out of turn has refused."""
        try:
            async with asyncio.timeout(self._timeout):
                record = copy.deepcopy(record)
                if inspect.iscoroutinefunction(hook):
                    answer = hook(record)
                else:
                    answer = await anyio.to_thread.run_sync(hook, record, abandon_on_cancel=True)
                answer = await answer if inspect.isawaitable(answer) else answer
        except TimeoutError:
            problem = f"did not answer within {self._timeout:g} s"
        except (Exception, SystemExit) as error:
            # The message may quote arguments, so it is for debugging alone.
            log.debug("the %s hook raised", name, exc_info=True)
            problem = f"raised {type(error).__name__}"
        else:
            if answer is None or isinstance(answer, allowed) or not allowed:
                return answer
            problem = f"returned {type(answer).__name__}"
        log.warning("the %s hook %s %s", name, getattr(hook, "__qualname__", ""), problem)
        return Refuse(f"a {name} hook {problem}")

    async def refusal(self, name: Name, record: Write) -> Refuse | None:
        for hook in self._hooks[name]:
            if isinstance(answer := await self.run(name, hook, record, (Refuse,)), Refuse):
                return answer
        return None

    async def inform(self, name: Name, record: object) -> None:
        for hook in self._hooks[name]:
            await self.run(name, hook, record)


def write_record(step: Step, intent: Intent) -> Write:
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
    )
