"""Finding out whether each entry is guarded, which ledger it uses, and what is wrong with it.

Nothing is started, and no ledger is opened. A project's file may come from a stranger.
"""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from onceward.common.system import default_ledger, is_postgres, merged_into, read_bounded
from onceward.common.values import InputError
from onceward.onboarding import client_timeouts
from onceward.onboarding.client_files import ClientFile
from onceward.onboarding.entries import Entry
from onceward.onboarding.install import installations, plans, proxy_command, sharing, wrapping
from onceward.onboarding.install.proxy_command import ProxyCommand, has_folder, is_missing, local_path
from onceward.onboarding.install.wrapping import STORE_VARIABLE, Choices
from onceward.onboarding.variables import ClientVariables
from onceward.policy import secret_shapes
from onceward.policy.config import yaml_loader
from onceward.policy.config.root import Config

Status = Literal["guarded", "observed", "unguarded", "off"]


class Finding(NamedTuple):
    is_fault: bool
    """False for something that is only worth knowing."""
    text: str
    """What was found, and what to do about it."""


@dataclass
class Diagnosis:
    entry: Entry
    status: Status
    ledger: str | None = None
    """Without its password. None if the entry runs no proxy, or only the client can know its ledger."""
    commands_use_ledger: bool | None = None
    findings: list[Finding] = field(default_factory=list)

    def fault(self, text: str) -> None:
        self.findings.append(Finding(True, text))

    def note(self, text: str) -> None:
        self.findings.append(Finding(False, text))


def diagnose(file: ClientFile, commands_ledger: str) -> Iterator[Diagnosis]:
    """`commands_ledger` is the ledger that a command such as `onceward queue` would open in this shell."""
    plan = plans.for_install(file, (), Choices())
    reasons = {entry.keys: reason for entry, reason in plan.left_alone}
    is_shared = sharing.is_shared(file)
    is_found_unasked = file.path in plans.files_to_visit(())
    install = "onceward install" if is_found_unasked else f"onceward install {shlex.quote(str(file.path))}"
    for entry in file.entries:
        if entry.is_switched_off:
            yield Diagnosis(entry, "off")
        elif entry.runs_onceward:
            diagnosis = Diagnosis(entry, "guarded")
            try:
                _check_proxy(diagnosis, commands_ledger, install, is_shared=is_shared)
            except InputError as error:
                diagnosis.fault(str(error))
            yield diagnosis
        elif entry.keys in reasons:
            yield Diagnosis(entry, "unguarded", findings=[Finding(False, reasons[entry.keys])])
        else:
            yield Diagnosis(entry, "unguarded", findings=[Finding(True, f"run `{install}` to guard it")])


def _check_proxy(diagnosis: Diagnosis, commands_ledger: str, install: str, *, is_shared: bool) -> None:
    """`install` is the command that would change the entry's file."""
    entry = diagnosis.entry
    proxy = proxy_command.parse(entry)
    if not proxy or wrapping.reason_to_keep_unchanged(entry):
        diagnosis.note("it runs Onceward from a script, a sandbox or another machine, so it was not checked")
        return
    _check_launcher(diagnosis, proxy, install, is_shared=is_shared)
    _check_server(diagnosis, proxy)
    config_path = proxy.value("--config") or ("onceward.yaml" if proxy.subcommand == "serve" else None)
    config = _load_config(entry, config_path) if config_path else Config()
    if config is None:
        diagnosis.note("only the client can tell where its configuration is; give --config a full path")
        return
    if config.observe or "--observe" in proxy.arguments:
        diagnosis.status = "observed"
        diagnosis.note("it only records what would have been done; take `observe` out to guard it")
    wanted = client_timeouts.reply_within(entry)
    if wanted and config.reply_within > wanted and not proxy.value("--reply-within"):
        diagnosis.note(f"the client may give up before the proxy answers; set `reply_within` to {wanted:.10g}s")
    _check_ledger(diagnosis, proxy.value("--store") or config.store, commands_ledger)


def _check_launcher(diagnosis: Diagnosis, proxy: ProxyCommand, install: str, *, is_shared: bool) -> None:
    program = proxy.launcher[0]
    if reason := installations.reason_not_to_start(diagnosis.entry, proxy):
        if not proxy.is_direct:
            remedy = "install it, or give its full path"
        elif is_shared:
            remedy = f"put `onceward` on the PATH, and run `{install} --shared`"
        else:
            remedy = f"run `{install}` to mend the path"
        diagnosis.fault(f"the client cannot start the proxy, since {reason}; {remedy}")
        return
    if installations.is_unknown(diagnosis.entry, proxy):
        diagnosis.note(f"{program} is another installation than this one, and was not checked")
    if not has_folder(program):
        diagnosis.note(f"the client must have {program} on its own PATH, which may be shorter than this shell's")
    elif is_shared and not ClientVariables(diagnosis.entry, {}).has_references(program):
        diagnosis.note("its file is shared through git, and others may not have this path; write a plain `onceward`")


def _check_server(diagnosis: Diagnosis, proxy: ProxyCommand) -> None:
    entry = diagnosis.entry
    folder = entry.settings.get("cwd")
    path = local_path(entry, folder) if isinstance(folder, str) and folder else None
    if path and not os.path.isdir(path):  # noqa: PTH112 - pathlib raises on a long text
        diagnosis.fault(f"its folder {path} does not exist; correct its `cwd`")
    if proxy.server_command and proxy.is_direct and is_missing(entry, proxy.server_command[0]):
        program = proxy.server_command[0]
        diagnosis.fault(f"the server's program {program} was not found; install it, or give its full path after `--`")
    passed_on = {*entry.mapping("env"), *entry.texts("env_vars")}
    for option in ("--url-env", "--header-env", "--bearer-env"):
        for value in proxy.values(option):
            variable = value.rpartition("=")[2]
            if variable not in passed_on and not entry.settings.get("envFile"):
                diagnosis.fault(f"the variable of its {option} is not in its `env`; add it there")


def _load_config(entry: Entry, text: str) -> Config | None:
    """Read the parts of a configuration that matter here, which leaves out those that need the client's secrets."""
    path = local_path(entry, text)
    if path is None:
        return None
    variables = ClientVariables(entry, {})
    environ = {**os.environ, **{name: variables.expand(value) for name, value in entry.mapping("env").items()}}
    content = read_bounded(Path(path), yaml_loader.MAX_BYTES)
    config = yaml_loader.parse(content, Config, path, environ, skip=("servers", "auth", "notify"))
    if config.store and not is_postgres(config.store) and not config.store.startswith("~"):
        # A path in a configuration starts from the file's folder.
        return config.model_copy(update={"store": str(Path(path).resolve().parent / config.store)})
    return config


def _check_ledger(diagnosis: Diagnosis, chosen: str | None, commands_ledger: str) -> None:
    """`chosen` is the ledger that the entry's `--store` or configuration names, if any."""
    entry = diagnosis.entry
    named = chosen or entry.mapping("env").get(STORE_VARIABLE)
    if not named and STORE_VARIABLE in entry.texts("env_vars"):
        named = commands_ledger
    if not named and (variable := wrapping.variable_that_moves_home(entry)):
        diagnosis.commands_use_ledger = False
        diagnosis.fault(
            f"the commands open another ledger, since its `env` sets {variable}; "
            f"add {STORE_VARIABLE} to it, with the value {commands_ledger}"
        )
        return
    ledger = _location(entry, named) if named else str(default_ledger())
    if ledger is None:
        diagnosis.note("only the client can tell where its ledger is; give the ledger a full path")
        return
    if not is_postgres(ledger):
        ledger = str(merged_into(Path(ledger)) or ledger)
    diagnosis.ledger = secret_shapes.hide(ledger)
    diagnosis.commands_use_ledger = _is_same_ledger(ledger, commands_ledger)
    if not diagnosis.commands_use_ledger:
        if named:
            diagnosis.note(f"the commands open another ledger; give them --store {shlex.quote(diagnosis.ledger)}")
        else:
            diagnosis.fault(
                f"the commands open another ledger, since {STORE_VARIABLE} is set here and clients may drop it; "
                "add it to the entry's `env`, or unset it"
            )
    if not is_postgres(ledger) and not _can_be_written(Path(ledger)):
        diagnosis.fault("its ledger cannot be written; correct its path or its permissions")


def _location(entry: Entry, text: str) -> str | None:
    expanded = ClientVariables(entry, {}).expand(text)
    return expanded if is_postgres(expanded) else local_path(entry, text)


def _is_same_ledger(first: str, second: str) -> bool:
    if is_postgres(first) or is_postgres(second):
        return first == second
    return os.path.normcase(os.path.realpath(first)) == os.path.normcase(os.path.realpath(second))


def _can_be_written(ledger: Path) -> bool:
    """A proxy makes its ledger, and the folders above it, when it first starts."""
    nearest = next((path for path in (ledger, *ledger.parents) if os.path.exists(path)), None)  # noqa: PTH110
    if nearest is None:
        return False
    has_right_kind = nearest.is_file() if nearest == ledger else nearest.is_dir()
    return has_right_kind and os.access(nearest, os.W_OK)
