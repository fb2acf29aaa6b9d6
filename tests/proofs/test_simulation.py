"""A short run of the simulation, and proof that its checker notices when a guard is taken out."""

import pytest

from onceward.lifecycle import attempts, budgets, dispatch, history, recovery, resolution, transitions, waiters
from onceward.policy import outcomes, send_checks
from onceward.policy.step import Step
from onceward.runtime import checks, reconciler
from onceward.runtime.write import attempt, sender
from onceward.store.tables import slots
from onceward.store.tx import StoreError
from proofs.simulation.checker import Checker
from proofs.simulation.episode import Episode


def violations(seed, ledger, **options):
    return Checker(Episode(seed, **options).play(str(ledger))).violations


@pytest.mark.drivers("sqlite", "postgres")
@pytest.mark.parametrize("seed", range(1, 4))
def test_every_promise_holds_among_faults(ledger, driver, seed):
    checker = Checker(Episode(seed, agents=50 if driver == "sqlite" else 20).play(ledger))
    assert checker.violations == []
    assert checker.counts["effects"] > 50


def test_a_seed_plays_the_same_every_time(tmp_path):
    first, second = (Episode(0, agents=15).play(str(tmp_path / name)) for name in "ab")
    assert first.troubles
    assert first == second


def forget(search, nothing):
    return history.LedgerHistory, search, lambda _: nothing


def an_error_is_a_failure(text, structured=None):
    return outcomes.AttemptOutcome("retryable_failure", text)


def run_it_again(tx, step, process, chance, real=recovery._take_over):
    """What a job queue does with a dead worker's job."""
    if step.owner == process and step.state == "dispatched":
        with recovery.StepChange(tx, step) as entry:
            attempts.unsend(entry, "its proxy stopped")
    real(tx, step, process, chance)


async def send_though_the_commit_failed(self, tool, contract, step, intent):
    try:
        dispatched = await self._services.store.write(dispatch.commit_attempt, step, None, {})
    except StoreError:
        dispatched = step
    return dispatched and self.start_attempt(tool, contract, dispatched, intent, attempt.read_clocks(self._services))


def believe_the_agent(entry, finding, real=resolution._not_for_the_agent):
    refusal = real(entry, finding)
    return None if refusal and refusal.retry_after else refusal


def never_note_a_departure(tx, waiter, step_id, **how):
    return waiters.record_answer(tx, step_id, waiter).step if step_id else None


# What is taken out, the rule that must then be broken, and the faults that bring that about soon.
GUARDS = {
    "keys": (forget("by_key", []), "once", {"impatience": 0.5}),
    "identity fields": (forget("by_identity", None), "once", {"impatience": 0.5}),
    "identical calls": (forget("identical", []), "once", {"impatience": 0.5}),
    "asking about a reworded retry": (forget("similar", []), "once", {"impatience": 0.5}),
    "noting that a caller left": ((waiters, "leave", never_note_a_departure), "once", {"impatience": 0.5}),
    "doubt after an error": ((outcomes, "_doubt", an_error_is_a_failure), "once", {"misdeed": 0.6}),
    "doubt after a crash": ((recovery, "_take_over", run_it_again), "once", {"kill": 0.03}),
    "settle": ((reconciler.Reconciler, "_has_settled", lambda *_: True), "once", {"misdeed": 0.6, "lag": 0.8}),
    "send-by": ((attempt.Attempt, "_within_send_window", lambda _: True), "once", {"slow_connection": 0.3}),
    "the wait before an agent's word": (
        (resolution, "_not_for_the_agent", believe_the_agent),
        "failure",
        {"misdeed": 0.9},
    ),
    "the commit before the send": (
        (sender.Sender, "commit_and_start", send_though_the_commit_failed),
        "recorded",
        {"fail_before_commit": 0.2},
    ),
    "approval": ((checks, "ON_FINAL_ARGUMENTS", ()), "approved", {}),
    "rate limits": ((budgets.Windows, "spend", lambda *_: None), "budget", {}),
    "one write to a resource": ((slots, "is_free", lambda *_: True), "resource", {"misdeed": 0.6}),
    "takeover": ((recovery, "_take_over", lambda *_: None), "rest", {"kill": 0.03}),
    "the queue": (
        (Step, "_inbox", lambda step: "approval" if step.state == "planned" else None),
        "rest",
        {"misdeed": 0.6},
    ),
    "fencing": (
        (transitions, "has_same_claim", lambda *_: True),
        None,
        {"misdeed": 0.6, "bad_lookup": 0.6, "stall": 0.02},
    ),
    "the downstream's deduplication": ((send_checks, "key_is_honoured", lambda *_: True), "once", {"misdeed": 0.6}),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_the_checker_fails_without(guard, monkeypatch, tmp_path):
    removal, rule, chances = GUARDS[guard]
    monkeypatch.setattr(*removal)
    for seed in range(30):
        found = violations(seed, tmp_path / f"{seed}.db", agents=25, chances=chances)
        if any(rule in (None, broken) for broken, _ in found):
            monkeypatch.undo()
            assert violations(seed, tmp_path / "whole.db", agents=25, chances=chances) == []
            return
    pytest.fail(f"nothing broke the rule `{rule}`")
