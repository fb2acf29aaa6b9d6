"""A short run of the simulation, and proof that its checker notices when a guard is taken out."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import pytest
from msgspec import structs

from onceward.lifecycle import (
    attempts,
    budgets,
    derived_fields,
    dispatch,
    fanout,
    history,
    messages,
    recovery,
    resolution,
    runs,
    transitions,
    waiters,
)
from onceward.policy import outcomes, rollback, send_checks
from onceward.policy.config.resolved import ResolvedContract
from onceward.runtime import checks, reconciler
from onceward.runtime.write import attempt, send_window, sender
from onceward.store.tables import outbox, slots
from onceward.store.tx import StoreError
from proofs.simulation.checker import check
from proofs.simulation.episode import Episode


@pytest.mark.drivers("sqlite", "postgres")
@pytest.mark.parametrize("seed", range(1, 4))
def test_every_promise_holds_among_faults(ledger, driver, seed):
    agents = 50 if driver == "sqlite" else 20
    evidence = check(Episode(seed, agents=agents, runs=seed == 3, webhook=seed > 1).play(ledger))
    assert evidence.violations == []
    assert evidence.counts["effects"] > agents


def test_a_seed_plays_the_same_every_time(tmp_path):
    first, second = (Episode(0, agents=15, runs=True, webhook=True).play(str(tmp_path / name)) for name in "ab")
    assert first.faults
    # The outbox names its calls at random.
    assert replace(first, undelivered=[]) == replace(second, undelivered=[])


def always(value):
    return lambda *_, **__: value


def forget(search, nothing):
    return history.LedgerHistory, search, always(nothing)


def an_error_is_a_failure(text, structured=None):
    return outcomes.AttemptOutcome("retryable_failure", text)


def run_it_again(tx, step, process, chance, real=recovery._take_over):
    """What a job queue does with a dead worker's job."""
    if step.owner == process and step.state == "dispatched":
        with recovery.StepChange(tx, step) as change:
            attempts.unsend(change, "its proxy stopped")
    real(tx, step, process, chance)


async def send_though_the_commit_failed(self, tool, contract, step, intent):
    try:
        dispatched = await self._services.store.write(dispatch.commit_attempt, step, None, {})
    except StoreError:
        dispatched = step
    return dispatched and self.start_attempt(
        tool, contract, dispatched, intent, send_window.read_clocks(self._services)
    )


async def send_however_late(self, params):
    self._may_have_left = True
    return await self._tool.server.request("tools/call", params, tenant="acme", peer=self, may_send=always(True))


def believe_the_agent(change, finding, real=resolution._not_for_the_agent):
    refusal = real(change, finding)
    return None if refusal and refusal.retry_after else refusal


def never_note_a_departure(tx, waiter_id, step_id, **how):
    return waiters.record_answer(tx, step_id, waiter_id).step if step_id else None


def queue_only_approvals(step):
    return "approval" if step.state == "planned" else None


NUMBERS = itertools.count()


def new_key_each_time(step):
    return f"undo-{next(NUMBERS)}"


def undo_whatever_its_effect(step, *others, real=rollback.compensation):
    return real(structs.replace(step, state="confirmed", reason="answered"), *others)


def give_up_on_a_webhook(tx, message_id, error, retry_after):
    outbox.delivered(tx, message_id)


class Guard(NamedTuple):
    removal: tuple
    """The arguments of `monkeypatch.setattr` that take it out."""
    rule: str | None
    """The checker's rule that must then be broken, or None for any."""
    tools: str
    chances: dict = {}
    """The tools and the faults that bring that about soon."""
    runs: bool = False
    webhook: bool = False


TIMEOUTS = {"early_timeout": 0.5}
BAD_SERVER = {"server_fault": 0.6}
KILLS = {"kill": 0.03}
UNDOING = {"undo": 1, "server_fault": 0.6}

GUARDS = {
    "keys": Guard(forget("by_key", []), "once", "post_message", TIMEOUTS),
    "identity fields": Guard(forget("by_identity", None), "once", "refund_order", TIMEOUTS),
    "identical creates": Guard(forget("identical", []), "once", "post_message", TIMEOUTS),
    "identical acts": Guard(forget("identical", []), "once", "run_command", TIMEOUTS),
    "asking about a reworded retry": Guard(forget("similar", []), "once", "create_task", TIMEOUTS),
    "noting that a caller left": Guard((waiters, "leave", never_note_a_departure), "once", "run_command", TIMEOUTS),
    "running an act that was heard": Guard((ResolvedContract, "runs_once_heard", False), "held", "run_command"),
    "noticing a later write": Guard(
        forget("written_since", False), "stale", "update_ticket_status", {"early_timeout": 1}
    ),
    "doubt after an error": Guard((outcomes, "_doubt", an_error_is_a_failure), "once", "create_ticket", BAD_SERVER),
    "failures sent as successes": Guard(
        (outcomes, "reports_failure", always(False)), "success", "post_message", BAD_SERVER
    ),
    "doubt after a crash": Guard((recovery, "_take_over", run_it_again), "once", "send_sms pay_invoice", KILLS),
    "settle": Guard(
        (reconciler.Reconciler, "_settles_in", always(0)), "once", "create_ticket", BAD_SERVER | {"lag": 0.8}
    ),
    "send-by": Guard(
        (attempt.Attempt, "_request", send_however_late), "once", "create_ticket", {"slow_connection": 0.3}
    ),
    "the wait before an agent's report": Guard(
        (resolution, "_not_for_the_agent", believe_the_agent), "failure", "post_message", {"server_fault": 0.9}
    ),
    "the commit before the send": Guard(
        (sender.Sender, "commit_and_start", send_though_the_commit_failed),
        "recorded",
        "add_comment",
        {"fail_before_commit": 0.2},
    ),
    "approval": Guard((checks, "ON_FINAL_ARGUMENTS", ()), "approved", "pay_invoice"),
    "rate limits": Guard((budgets.Windows, "spend", always(None)), "budget", "send_email"),
    "one write to a resource": Guard((slots, "is_free", always(True)), "resource", "append_to_log", BAD_SERVER),
    "takeover": Guard((recovery, "_take_over", always(None)), "rest", "post_message", KILLS),
    "the queue": Guard((derived_fields, "_inbox", queue_only_approvals), "rest", "send_email", BAD_SERVER),
    "fencing": Guard(
        (transitions, "has_same_claim", always(True)),
        None,
        "create_ticket",
        BAD_SERVER | {"bad_lookup": 0.6, "stall": 0.02},
    ),
    "the downstream's deduplication": Guard(
        (send_checks, "key_is_honoured", always(True)), "once", "post_message", BAD_SERVER
    ),
    "a run's budget": Guard((runs, "overspent", always(None)), "run budget", "create_charge", runs=True),
    "a run's stop": Guard((runs, "why_stopped", always(None)), "stopped", "post_message", {"stop_run": 1}, runs=True),
    "a branch's tools": Guard((runs, "declares_tool", always(True)), "branch", "post_message", runs=True),
    "the limits on fanout": Guard((fanout, "over_budget", always(None)), "fanout", "post_message", runs=True),
    "one key for a compensation": Guard(
        (messages, "undo_key", new_key_each_time), "undone once", "create_ticket", {"undo": 1}
    ),
    "undoing only what took effect": Guard(
        (rollback, "compensation", undo_whatever_its_effect), "undone without effect", "create_ticket", UNDOING
    ),
    "retrying a webhook": Guard(
        (outbox, "undelivered", give_up_on_a_webhook), "announced", "pay_invoice", {"bad_receiver": 0.6}, webhook=True
    ),
}


def violations(seed, ledger, guard):
    tools = guard.tools.split()
    episode = Episode(seed, agents=10, chances=guard.chances, tool_names=tools, runs=guard.runs, webhook=guard.webhook)
    return check(episode.play(str(ledger))).violations


@pytest.mark.parametrize("name", GUARDS)
def test_the_checker_fails_without(name, monkeypatch, tmp_path):
    guard = GUARDS[name]
    monkeypatch.setattr(*guard.removal)
    for seed in range(30):
        if any(guard.rule in (None, rule) for rule, _ in violations(seed, tmp_path / f"{seed}.db", guard)):
            monkeypatch.undo()
            assert violations(seed, tmp_path / "with the guard.db", guard) == []
            return
    pytest.fail(f"nothing broke the rule `{guard.rule}`")
