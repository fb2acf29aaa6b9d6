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

from .checker import PERMITTED, Checker
from .episode import INTENTS, Episode

STORES = ["sqlite", "postgres"]


def play(seed, url):
    with tempfile.TemporaryDirectory() as folder:
        return Episode(seed).play(url or f"{folder}/ledger.db")


def judge(order):
    checker = Checker(play(*order))
    return order[0], checker.counts, checker.violations


@click.command()
@click.option("--intents", default=100_000, help="On each store. Ctrl-C ends a store's run early.")
@click.option("--seed", default=0, help=f"The first. Each seed is {INTENTS} intents.")
@click.option("--store", "stores", multiple=True, default=STORES, type=click.Choice(STORES))
@click.option("--jobs", default=os.cpu_count())
@click.option("--trace", metavar="INTENT", help="Print all that happened to this intent of the first seed.")
def main(intents, seed, stores, jobs, trace):
    failed = False
    for store in stores:
        with Postgres() if store == "postgres" else contextlib.nullcontext() as server:
            orders = ((each, server and server.ledger()) for each in range(seed, seed + math.ceil(intents / INTENTS)))
            if trace:
                print(*story(play(*next(orders)), trace), sep="\n")
            else:
                failed |= run(store, orders, jobs)
    sys.exit(failed)


def run(store, orders, jobs):
    counts = Counter(violations=0)
    with Pool(jobs, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool, contextlib.suppress(KeyboardInterrupt):
        for seed, counted, violations in pool.imap(judge, orders):
            counts.update(counted, violations=len(violations))
            for rule, what in violations:
                print(f"\r--store {store} --seed {seed}: {rule}: {what}", flush=True)
            print(f"\r{store}: {counts['intents']:,} intents", end="", file=sys.stderr, flush=True)
    print(file=sys.stderr)
    for name in sorted(counts, key=lambda name: (name in PERMITTED, name)):
        print(f"{counts[name]:9,} {f'duplicates, {name}: {PERMITTED[name]}' if name in PERMITTED else name}")
    return counts["violations"] > 0


def story(record, intent):
    steps = [step for step in record.steps if step["arguments"]["title"] == intent]
    calls = [call for call in record.calls if call.intent == intent]
    lines = [(call.began, call) for call in calls]
    lines += [(send.left, send) for send in record.sends if send.arguments["title"] == intent]
    for step in steps:
        lines += [(it.at, f"{step['id']} {it}") for it in record.commits[step["id"]]]
        lines += [(word.at, word) for word in record.words if word.step == step["id"]]
    last, used = max(at for at, _ in lines), {None, *(call.process for call in calls)}
    for it in record.troubles:
        # An outage fails hundreds of commits.
        met = any(call.process == it.process and call.began <= it.began <= call.ended for call in calls)
        if it.ended >= calls[0].began and it.began <= last and (met or (it.kind != "outage" and it.process in used)):
            lines.append((it.began, it))
    return [*(f"{at:9.3f} {what}" for at, what in sorted(lines, key=lambda line: line[0])), *steps]
