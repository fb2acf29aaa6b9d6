import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from onceward.cli import client_changes, options, terminal
from onceward.common.system import default_store, describe_unmerged, unmerged_ledgers
from onceward.common.values import InputError, Json, visible
from onceward.policy import secret_shapes

if TYPE_CHECKING:
    from onceward.onboarding.client_files import ClientFile
    from onceward.onboarding.install.diagnosis import Diagnosis

_STATUS_IN_WORDS = {
    "guarded": "guarded",
    "observed": "only observed",
    "unguarded": "not guarded",
    "off": "switched off",
}


@click.command("doctor", short_help="Say what is guarded, and how to mend what is wrong.")
@client_changes.files
@options.as_json
def command(paths: tuple[Path, ...], as_json: bool) -> None:
    """Check the servers in each FILE, or in the files that `install` finds. Nothing is changed or started.

    It exits with 1 if there is something to mend, which includes a server that `install` would guard.
    """
    from onceward.onboarding import client_files
    from onceward.onboarding.install import diagnosis, plans

    ledger = default_store()
    files: list[tuple[ClientFile, list[Diagnosis]]] = []
    faults = []
    for path in plans.files_to_visit(paths):
        try:
            file = client_files.read(path)
            files.append((file, list(diagnosis.diagnose(file, ledger))))
        except InputError as error:
            faults.append(client_changes.error_text(error))
    diagnoses = [item for _, items in files for item in items]
    if not diagnoses and not faults:
        faults.append(client_changes.NO_SERVERS)
    faults += [visible(describe_unmerged(other)) for other in unmerged_ledgers()]
    fault_count = len(faults) + sum(finding.is_fault for item in diagnoses for finding in item.findings)

    ledger = secret_shapes.hide(ledger)
    if as_json:
        servers = [_as_json(file, item) for file, items in files for item in items]
        terminal.print_json({"ledger": ledger, "servers": servers, "faults": faults})
    else:
        click.echo(visible(f"The commands open the ledger {ledger}."))
        for file, items in files:
            _print_file(file, items)
        click.echo()
        for fault in faults:
            click.secho(f"To mend: {fault}", fg="red")
        guarded = sum(item.status == "guarded" for item in diagnoses)
        in_use = sum(item.status != "off" for item in diagnoses)
        click.echo(f"Guarded: {guarded} of {in_use}. To mend: {fault_count or 'nothing'}.")
    if fault_count:
        sys.exit(1)


def _print_file(file: "ClientFile", diagnoses: "list[Diagnosis]") -> None:
    if diagnoses:
        client_changes.print_heading(file)
    for item in diagnoses:
        line = f"  {client_changes.label(file, item.entry)}: {_STATUS_IN_WORDS[item.status]}"
        if item.commands_use_ledger:
            line += ", in the commands' ledger"
        elif item.ledger:
            line += visible(f", in the ledger {item.ledger}")
        click.echo(line)
        for finding in item.findings:
            lead, colour = ("To mend", "red") if finding.is_fault else ("Note", None)
            click.secho(f"    {lead}: {visible(secret_shapes.hide(finding.text))}", fg=colour)


def _as_json(file: "ClientFile", item: "Diagnosis") -> Json:
    return {
        "client": file.client.title,
        "file": str(file.path),
        "project": str(item.entry.project) if item.entry.project else None,
        "name": item.entry.name,
        "status": item.status,
        "ledger": item.ledger,
        "commands_use_ledger": item.commands_use_ledger,
        "faults": [secret_shapes.hide(finding.text) for finding in item.findings if finding.is_fault],
        "notes": [secret_shapes.hide(finding.text) for finding in item.findings if not finding.is_fault],
    }
