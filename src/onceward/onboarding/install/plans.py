"""Deciding what `install` and `uninstall` change in a client's file. Nothing is written until a plan is carried out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from onceward.common.system import is_postgres
from onceward.common.values import InputError, Json
from onceward.onboarding import client_files
from onceward.onboarding.client_files import ClientFile
from onceward.onboarding.clients import Keys
from onceward.onboarding.convert import unused_name
from onceward.onboarding.entries import Entry, valid_server_name
from onceward.onboarding.install import backups, installations, proxy_command, sharing, unwrapping, wrapping
from onceward.onboarding.install.backups import WrappedEntry
from onceward.onboarding.install.wrapping import STORE_VARIABLE, Choices
from onceward.policy import secret_shapes

_SHARED = (
    "its file is shared through git, where this machine's path would be wrong for others; "
    "`onceward install --shared` writes a plain `onceward`, which each of them then needs on their PATH"
)


@dataclass(frozen=True, slots=True)
class Change:
    before: Entry
    after: Entry
    action: Literal["wrap", "mend", "unwrap"]


@dataclass
class Plan:
    file: ClientFile
    command: Literal["install", "uninstall"]
    content: bytes = field(repr=False)
    """What the file will hold."""
    changes: list[Change] = field(default_factory=list)
    left_alone: list[tuple[Entry, str]] = field(default_factory=list)
    """Entries, each with the reason."""
    wrapped: list[WrappedEntry] = field(default_factory=list, repr=False)
    """For the record: the entries that `install` wraps, or those that `uninstall` leaves wrapped."""

    def carry_out(self) -> Path:
        """Write the file, and return the path of its backup."""
        save = backups.save_installed if self.command == "install" else backups.save_uninstalled
        try:
            return save(self.file, self.content, self.wrapped)
        except OSError as error:
            raise InputError(f"{self.file.path}: cannot write {error.filename or 'it'}: {error.strerror}") from None


def files_to_visit(given: Collection[Path]) -> list[Path]:
    """Return the files that the user has named, or else those in the usual places and those changed before."""
    paths = [path.absolute() for path in given] or [*client_files.usual_places(), *backups.recorded_files()]
    return client_files.without_links_to_the_same(paths)


def for_install(file: ClientFile, names: Collection[str], choices: Choices) -> Plan:
    """Plan to wrap the entries that have one of `names`, or all of them if there are no names."""
    plan = Plan(file, "install", file.document.content)
    is_shared = sharing.is_shared(file)
    ledger_names = _ledger_names(file)
    new_settings = {}
    for entry in _chosen(file, names):
        try:
            settings = _installed(entry, ledger_names[entry.keys], choices, is_shared=is_shared)
            if is_shared and not choices.shared:
                raise InputError(_SHARED)
            _require_writable(file)
            _require_private_for_password(file, entry, settings)
        except InputError as reason:
            plan.left_alone.append((entry, str(reason)))
            continue
        new_settings[entry.keys] = settings
        if not entry.runs_onceward:
            plan.wrapped.append(
                WrappedEntry(keys=entry.keys, ledger_name=ledger_names[entry.keys], original=entry.written)
            )
    _finish(plan, _with_settings(file, new_settings))
    return plan


def for_uninstall(file: ClientFile, names: Collection[str], *, also_by_hand: bool) -> Plan:
    """Plan to unwrap the entries that `install` has wrapped and, if asked, those that the user has."""
    plan = Plan(file, "uninstall", file.document.content)
    recorded = backups.record_of(file.path).wrapped
    # A backup has the original bytes. Whatever the backups cannot undo is then undone entry by entry.
    earlier = file if names else file.with_content(backups.content_before_install(file))
    new_settings = {}
    for entry in _chosen(earlier, names):
        if entry.runs_onceward:
            try:
                new_settings[entry.keys] = _uninstalled(entry, recorded, also_by_hand=also_by_hand)
            except InputError as reason:
                plan.left_alone.append((entry, str(reason)))
    result = _with_settings(earlier, new_settings)
    _finish(plan, result)
    if plan.changes:
        _require_writable(file)
    plan.wrapped = [item for entry in result.entries if (item := _record_of_entry(entry, recorded))]
    return plan


def _chosen(file: ClientFile, names: Collection[str]) -> list[Entry]:
    return [entry for entry in file.entries if not names or entry.name in names]


def _ledger_names(file: ClientFile) -> dict[Keys, str]:
    """Give each entry a valid name. Two in one list must not get the same, as names in another alphabet would."""
    taken: dict[Keys, set[str]] = {}
    for entry in file.entries:
        in_use = taken.setdefault(entry.keys[:-1], set())
        in_use.add(entry.name)
        if name := _name_in_command(entry):
            in_use.add(name)
    names = {}
    for entry in file.entries:
        in_use = taken[entry.keys[:-1]]
        wanted = valid_server_name(entry.name)
        names[entry.keys] = wanted if wanted == entry.name else unused_name(wanted, in_use)
        in_use.add(names[entry.keys])
    return names


def _name_in_command(entry: Entry) -> str | None:
    try:
        proxy = proxy_command.parse(entry)
    except InputError:
        return None
    return proxy.name if proxy else None


def _installed(entry: Entry, ledger_name: str, choices: Choices, *, is_shared: bool) -> Json:
    proxy = proxy_command.parse(entry)
    runs_here = proxy and proxy.is_direct and not wrapping.reason_to_keep_unchanged(entry)
    if proxy and runs_here and installations.reason_not_to_start(entry, proxy):
        settings = wrapping.mended(entry, proxy, is_shared=is_shared)
        if settings != entry.settings:
            return settings
    return wrapping.wrapped(entry, ledger_name, choices, is_shared=is_shared)


def _uninstalled(entry: Entry, recorded: list[WrappedEntry], *, also_by_hand: bool) -> Json:
    proxy = proxy_command.parse(entry)
    if not proxy:
        raise InputError("it runs Onceward from a script")
    if proxy.subcommand != "wrap":
        raise InputError("it runs `onceward serve`, whose servers are in a configuration file")
    item = _record_of_entry(entry, recorded)
    if not (item or also_by_hand):
        raise InputError("`install` did not wrap it; `onceward uninstall --all` unwraps it too")
    original = Entry(entry.client, item.keys, item.original, entry.project) if item else None
    return unwrapping.unwrapped(entry, proxy, original)


def _record_of_entry(entry: Entry, recorded: list[WrappedEntry]) -> WrappedEntry | None:
    place = (entry.keys[:-1], _name_in_command(entry))
    return next((item for item in reversed(recorded) if (item.keys[:-1], item.ledger_name) == place), None)


def _require_writable(file: ClientFile) -> None:
    if not backups.is_writable(file.path):
        raise InputError(f"{file.path} is read-only; make it and its folder writable first")


def _require_private_for_password(file: ClientFile, entry: Entry, settings: Json) -> None:
    """The ledger's URL is the one secret that `install` may bring into a file."""
    added = "" if STORE_VARIABLE in entry.mapping("env") else (settings.get("env") or {}).get(STORE_VARIABLE) or ""
    if is_postgres(added) and secret_shapes.hide(added) != added and backups.is_readable_by_others(file.path):
        raise InputError(
            f"the password in {STORE_VARIABLE} would go into a file that others can read; run `chmod 600` on it first"
        )


def _with_settings(file: ClientFile, new_settings: Mapping[Keys, Json]) -> ClientFile:
    """Return the file with new settings for some entries. The new text is read back, to be sure of what it says."""
    if not new_settings:
        return file
    wanted = {entry.keys: entry.written for entry in file.entries}
    value = file.document.value
    for entry in file.entries:
        if entry.keys in new_settings:
            wanted[entry.keys] = entry.written_for(new_settings[entry.keys])
            value = _with_value_at(value, entry.keys, wanted[entry.keys])
    result = file.with_content(file.document.content_for(value))
    if {entry.keys: entry.written for entry in result.entries} != wanted:
        raise InputError(f"{file.path}: it cannot be changed without changing something else")
    return result


def _with_value_at(parent: Any, keys: Keys, value: object) -> Any:
    """Return a copy in which only the objects on the way to the value are new."""
    if not keys:
        return value
    return {**parent, keys[0]: _with_value_at(parent[keys[0]], keys[1:], value)}


def _finish(plan: Plan, result: ClientFile) -> None:
    """Complete a plan with the file as it will be."""
    plan.content = result.document.content
    entries_after = {entry.keys: entry for entry in result.entries}
    for before in plan.file.entries:
        after = entries_after[before.keys]
        if after.written == before.written:
            continue
        if before.runs_onceward and after.runs_onceward:
            plan.changes.append(Change(before, after, "mend"))
        else:
            plan.changes.append(Change(before, after, "wrap" if after.runs_onceward else "unwrap"))
