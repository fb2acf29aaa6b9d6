import click

from onceward.cli import ledger
from onceward.common.values import InputError, visible
from onceward.reports import operator_text
from onceward.store import retention
from onceward.store.store import Store


@click.command("prune", short_help="Remove old finished steps.")
@click.option("--keep", metavar="DURATION", help="Such as 90d. By default, the `keep` of --config.")
@click.option("--namespace", help="Only this namespace. By default those of --config, or else all.")
@click.option("--dry-run", is_flag=True, help="Only count what would go.")
@ledger.yes_option
@ledger.on_ledger
async def command(store: Store, keep: str | None, namespace: str | None, dry_run: bool, yes: bool) -> None:
    """Remove finished steps older than `keep`, with their events, results and keys. Proxies do this by themselves.

    A step that is unresolved, in the queue or still awaited is never removed. The key of a removed step is
    forgotten, so a call that brings it again is a new write.
    """
    from onceward.policy.config.root import Config
    from onceward.runtime.load_config import load_config

    path = ledger.given("config")
    config = load_config(path) if path else Config()
    seconds = config.keep if keep is None else ledger.duration("--keep", keep)
    scope = retention.Scope([visible(namespace)], visible(namespace)) if namespace else None
    if path and not scope:
        home = None if ledger.given("store") or config.store else str(path.resolve())
        realm = config.namespace or (home if config.servers else None) or ""
        if not (realm or config.servers):
            raise InputError(f"{path} names no servers, so say which steps are its own with --namespace")
        scope = retention.Scope([realm] if realm else list(config.servers), realm)

    # Within the window, a finished step is what stops a retry from running again.
    seconds = max(seconds, config.repeat_window)
    old = await retention.prune(store, seconds, scope, dry=True)
    whose = f"in {', '.join(scope.namespaces)}" if scope else "in every namespace"
    click.echo(
        f"{operator_text.counted(old['steps'], 'finished step')} older than {operator_text.span(seconds)}, {whose}."
    )
    if dry_run:
        return
    if not path and keep is None:
        if old["steps"]:
            raise InputError("nothing was removed: a proxy here may keep its steps longer, so pass --keep or --config")
        return
    if old["steps"]:
        ledger.confirm("Remove them for good?", yes=yes)
    gone = await retention.prune(store, seconds, scope)
    steps, runs, letters = (operator_text.counted(gone[f"{noun}s"], noun) for noun in ("step", "run", "letter"))
    click.echo(f"Removed {steps}, {runs} and {letters} that the outbox had delivered.")
