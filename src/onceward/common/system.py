"""What Onceward takes from the operating system: its state folder, the user's name and the user's files."""

import getpass
import logging
import os
import sys
import tempfile
from pathlib import Path

from platformdirs import user_state_path

from onceward.common.values import InputError

log = logging.getLogger(__name__)

POSTGRES_SCHEMES = ("postgresql://", "postgres://")


LEDGER_FILE = "ledger.db"
# If the state is not in the standard folder, a file of this name there has the path of the folder that it is in.
_POINTER_FILE = "location"
# These depend on the home folder alone. Clients drop most other variables from a server's environment, and Windows
# gives a packaged program, such as Claude Desktop, a private copy of what it creates under AppData.
_STANDARD_FOLDERS = {
    "win32": ".onceward",
    "darwin": "Library/Application Support/onceward",
    "linux": ".local/state/onceward",
}


def default_store() -> str:
    """Return the location of the ledger to use when neither the command nor the configuration names one."""
    return os.environ.get("ONCEWARD_STORE") or str(default_ledger())


def unmerged_ledgers() -> list[Path]:
    """Return the other default ledgers that the first release has left, unless `ONCEWARD_STORE` chooses the ledger."""
    if os.environ.get("ONCEWARD_STORE"):
        return []
    in_use = merged_into(default_ledger()) or default_ledger()
    found = [folder / LEDGER_FILE for folder in _folders_with_a_ledger()]
    # One file can have two paths, through a link or through Windows' redirection for a packaged program.
    others = [ledger for ledger in found if not (in_use.exists() and ledger.samefile(in_use))]
    return [ledger for ledger in others if not merged_into(ledger) and not _is_another_users(ledger)]


def _is_another_users(ledger: Path) -> bool:
    """`su` keeps the variable that leads to a user's ledger, and gives another home folder."""
    return sys.platform != "win32" and ledger.stat().st_uid != os.geteuid()


def describe_unmerged(ledger: Path) -> str:
    return (
        f"the ledger {ledger} is not yet merged into {default_ledger()}, so a repeat of a write in it is not "
        "recognised. `onceward steps` merges it. If it is of no use, move it away"
    )


def merged_into(ledger: Path) -> Path | None:
    """Return the ledger that has taken over this one's steps, if there is one."""
    note = _merge_note(ledger)
    return _read_pointer(note) if os.path.exists(note) else None  # noqa: PTH110


def note_merge(ledger: Path, target: Path) -> None:
    _write_pointer(_merge_note(ledger), target)


def _merge_note(ledger: Path) -> Path:
    return Path(f"{os.path.realpath(os.path.expanduser(ledger))}.merged")  # noqa: PTH111 - pathlib raises on `~.name`


def default_ledger() -> Path:
    """Return the ledger of a process that is told of no other, not even by `ONCEWARD_STORE`. It may not exist yet."""
    return state_folder() / LEDGER_FILE


def state_folder() -> Path:
    """Return the folder of the default ledger and of saved logins, which is the same for all of a user's processes.

    A ledger that the first release made in another folder stays there, since an older proxy may have it open. The
    first process that finds it leaves a pointer for those whose environment would not lead them to it.
    """
    standard = standard_folder()
    pointer = standard / _POINTER_FILE
    if os.path.exists(pointer):  # noqa: PTH110 - pathlib raises if the folder cannot be read
        return _read_pointer(pointer)
    folder = next(iter(_folders_with_a_ledger()), standard)
    if folder != standard:
        try:
            _write_pointer(pointer, folder)
        except OSError as error:
            log.warning("cannot write %s (%s), so other processes may not find %s", pointer, error.strerror, folder)
    return folder


def standard_folder() -> Path:
    """Return the folder that holds the state, or the pointer to it. Unlike `state_folder`, it never changes."""
    try:
        home = Path.home()
    except RuntimeError:
        raise InputError("there is no home folder to keep the ledger in; give --store") from None
    return home / _STANDARD_FOLDERS.get(sys.platform, _STANDARD_FOLDERS["linux"])


def _folders_with_a_ledger() -> list[Path]:
    """Return the folders in which this release or the first has made a default ledger, the preferred one first."""
    first_release = user_state_path("onceward", appauthor=False)
    # A packaged program that has a private copy cannot see the original, so only the copy can serve every process.
    private_copies = sorted(first_release.parent.glob("Packages/Claude_*/LocalCache/Local/onceward"))
    folders = dict.fromkeys([standard_folder(), *private_copies, first_release])
    return [folder for folder in folders if os.path.exists(folder / LEDGER_FILE)]  # noqa: PTH110


def _read_pointer(pointer: Path) -> Path:
    place = Path(os.fsdecode(read_bounded(pointer, 2**16)).removeprefix("\ufeff").rstrip("\r\n"))
    if not place.is_absolute():
        raise InputError(f"{pointer} must hold the full path of the ledger's new place; correct it or remove it")
    return place


def _write_pointer(pointer: Path, place: Path) -> None:
    """The file is renamed into place, so that nobody reads a part of it."""
    pointer.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=pointer.parent, delete=False) as draft:
        draft.write(os.fsencode(place) + b"\n")
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(pointer)


def is_postgres(location: str) -> bool:
    """A location that is kept in a secret's file counts too, since a SQLite path is no secret."""
    return location.startswith((*POSTGRES_SCHEMES, "${file:"))


def os_user() -> str:
    """Return the login name of this process's user, which the ledger records for whoever acts without a token."""
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):  # A container's user id may have no name, and a client may drop USERNAME.
        return "user"


def read_bounded(path: Path, limit: int) -> bytes:
    """Read a file that may be of any size. A result longer than `limit`, by one byte, means that it is too large."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
