"""python -m proofs.simulation --intents 100000, from the folder `tests`."""

import contextlib
import math
import os
import signal
import sys
import tempfile
from collections import Counter
from multiprocessing import Pool

import click

from support.postgres import Postgres

from .checker import check
from .episode import INTENTS, Episode

STORES = ["sqlite", "postgres"]


@click.command()
@click.option("--intents", default=100_000, help="On each store. Ctrl-C ends a store's run early.")
@click.option("--seed", default=0, help=f"The first. Each seed is {INTENTS} intents.")
@click.option("--store", "stores", multiple=True, default=STORES, type=click.Choice(STORES))
@click.option("--jobs", default=os.cpu_count())
@click.option("--trace", metavar="INTENT", help="Print all that happened to this intent of the first seed.")
def main(intents, seed, stores, jobs, trace):
    seeds = range(seed, seed + math.ceil(intents / INTENTS))
    violations = 0
    for store in stores:
        with Postgres() if store == "postgres" else contextlib.nullcontext() as server:
            episodes = ((each, server and server.ledger()) for each in seeds)
            if trace:
                print(*history_of(play(*next(episodes)), trace), sep="\n")
                continue
            counts = play_all(store, episodes, jobs)
            print_report(counts)
            violations += counts["violations"]
    sys.exit(violations > 0)


def play(seed, postgres_url):
    with tempfile.TemporaryDirectory() as folder:
        return Episode(seed).play(postgres_url or f"{folder}/ledger.db")


def play_and_check(episode):
    seed, postgres_url = episode
    evidence = check(play(seed, postgres_url))
    return seed, evidence.counts, evidence.violations


def play_all(store, episodes, jobs):
    """Print each violation as it is found, and return the sum of the episodes' counts."""
    counts = Counter(violations=0)
    # The workers ignore Ctrl-C, so that only this process handles it.
    with Pool(jobs, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool, contextlib.suppress(KeyboardInterrupt):
        for seed, counted, violations in pool.imap(play_and_check, episodes):
            counts.update(counted, violations=len(violations))
            for rule, what in violations:
                print(f"\r--store {store} --seed {seed}: {rule}: {what}", flush=True)
            print(f"\r{store}: {counts['intents']:,} intents", end="", file=sys.stderr, flush=True)
    print(file=sys.stderr)
    return counts


def print_report(counts):
    for name in sorted(counts):
        print(f"{counts[name]:9,} {name}")

    def share(part, whole):
        """Each name stands for the sum of the counts that begin with it."""
        part, whole = (sum(n for name, n in counts.items() if name.startswith(start)) for start in (part, whole))
        return f"{part / max(whole, 1):7.2%}"

    print("\nIntents that took effect twice: all, and without agents that insisted after a notice.")
    for group in ("create", "create, contract", "create, no contract", "act"):
        whole = f"intents: {group}"
        twice = share(f"took effect twice: {group}", whole)
        print(twice, share(f"took effect twice without insisting: {group}", whole), group)
    print("\nOf the calls to the downstream's tools:")
    print(share("wrongly held calls:", "calls:"), "were wrongly held")
    print(share("stale answers:", "calls:"), "got a stale answer")


def history_of(record, intent):
    """Return a line for each call, send, commit, decision and fault that bears on an intent, in order of time."""
    calls = [call for call in record.calls if call.intent == intent]
    entries = [(call.began, call) for call in calls]
    entries += [(send.left, send) for send in record.sends_for(intent)]
    for step in record.steps.values():
        if step.intent == intent:
            entries += [(commit.at, f"{step.id} {commit}") for commit in step.commits]
            entries += [(decision.at, decision) for decision in record.decisions if decision.step == step.id]

    last = max(time for time, _ in entries)
    processes = {None, *(call.process for call in calls)}
    for fault in record.faults:
        if fault.kind == "outage":
            # An outage fails hundreds of commits, so only those during one of these calls are shown.
            matters = any(call.process == fault.process and call.began <= fault.began <= call.ended for call in calls)
        else:
            matters = fault.process in processes and fault.ended >= calls[0].began and fault.began <= last
        if matters:
            entries.append((fault.began, fault))
    return [f"{time:9.3f} {what}" for time, what in sorted(entries, key=lambda entry: entry[0])]
