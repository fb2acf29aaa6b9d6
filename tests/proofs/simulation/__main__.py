"""python -m proofs.simulation --intents 100000, from the folder `tests`."""

import contextlib
import sys
import tempfile
import time
from collections import Counter

import click

from support.postgres import Postgres

from .checker import PERMITTED, Checker
from .episode import INTENTS, Episode


@click.command()
@click.option("--intents", default=100_000, help="On each store.")
@click.option("--seed", default=0, help=f"The first. Each seed is {INTENTS} intents.")
@click.option(
    "--store", "stores", multiple=True, default=["sqlite", "postgres"], type=click.Choice(["sqlite", "postgres"])
)
@click.option("--trace", metavar="INTENT", help="Print all that happened to this intent of the first seed.")
def main(intents, seed, stores, trace):
    failed = False
    for store in stores:
        counts, began = Counter(violations=0), time.process_time()
        with Postgres() if store == "postgres" else contextlib.nullcontext() as server:
            for each in range(seed, seed + (1 if trace else -(-intents // INTENTS))):
                with tempfile.TemporaryDirectory() as folder:
                    record = Episode(each).play(server.ledger() if server else f"{folder}/ledger.db")
                checker = Checker(record)
                counts.update(checker.counts, violations=len(checker.violations))
                for rule, what in checker.violations:
                    print(f"{store} --seed {each}: {rule}: {what}", flush=True)
                if trace:
                    print(*story(record, trace), sep="\n")
        failed |= counts["violations"] > 0
        if not trace:
            print(f"{store}, {time.process_time() - began:.0f} s of CPU")
            for name in sorted(counts, key=lambda name: (name in PERMITTED, name)):
                print(f"{counts[name]:9,} {f'duplicates, {name}: {PERMITTED[name]}' if name in PERMITTED else name}")
    sys.exit(failed)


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


main()
