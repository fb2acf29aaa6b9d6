"""Replacing a client's file safely, and remembering what it held before.

Each file has a folder under `backups` in the standard folder. That has a copy from before each change, and a record of
what `install` has done since the file was last given back. Only the user can read them, since they may hold secrets.
"""

import hashlib
import json
import os
import shutil
import stat
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from onceward.common.system import read_bounded, standard_folder
from onceward.common.values import InputError, Json, object_or_empty
from onceward.onboarding.client_files import MAX_BYTES, ClientFile
from onceward.onboarding.clients import Keys

_RECORD_FILE = "record.json"


class Rewrite(BaseModel):
    """One time that `install` changed the file."""

    backup: str
    """The name of the copy from before."""
    digest_before: str
    digest_after: str


class WrappedEntry(BaseModel):
    keys: Keys
    ledger_name: str
    """The NAME that it gives to `wrap`, by which it is recognised even after the user has renamed it."""
    original: Json


class Record(BaseModel):
    path: Path
    rewrites: list[Rewrite] = []
    wrapped: list[WrappedEntry] = []


def recorded_files() -> list[Path]:
    """Return the files that `install` has changed and that still exist, in whichever project they are."""
    records = map(_read_record, sorted(_backups_folder().glob(f"*/{_RECORD_FILE}")))
    return [record.path for record in records if record and os.path.isfile(record.path)]  # noqa: PTH113


def record_of(path: Path) -> Record:
    return _read_record(_folder_of(path) / _RECORD_FILE) or Record(path=path.absolute())


def content_before_install(file: ClientFile) -> bytes:
    """Go back through the backups, for as long as nothing but `install` has changed the file."""
    content = file.document.content
    for rewrite in reversed(record_of(file.path).rewrites):
        if rewrite.digest_after == _digest(content):
            with suppress(InputError):  # The user has removed the backup.
                backup = read_bounded(_folder_of(file.path) / rewrite.backup, MAX_BYTES)
                if _digest(backup) == rewrite.digest_before:
                    content = backup
    return content


def save_installed(file: ClientFile, content: bytes, wrapped: list[WrappedEntry]) -> Path:
    """Give a file the content that `install` has planned, and return the path of the backup."""
    backup = _back_up(file)
    record = record_of(file.path)
    before, after = _digest(file.document.content), _digest(content)
    record.rewrites.append(Rewrite(backup=backup.name, digest_before=before, digest_after=after))
    record.wrapped += wrapped
    # The record goes first. If the file is then not changed, the record describes nothing that will be found in it.
    _write_record(record)
    _replace_if_unchanged(file, content)
    return backup


def save_uninstalled(file: ClientFile, content: bytes, still_wrapped: list[WrappedEntry]) -> Path:
    """Give a file the content that `uninstall` has planned, and return the path of the backup."""
    backup = _back_up(file)
    _replace_if_unchanged(file, content)
    if still_wrapped:
        _write_record(Record(path=file.path.absolute(), wrapped=still_wrapped))
    else:
        (_folder_of(file.path) / _RECORD_FILE).unlink(missing_ok=True)
    return backup


def is_writable(path: Path) -> bool:
    """A read-only file could be replaced all the same, but its owner has said that it should not change."""
    target = path.resolve()
    return (
        bool(target.stat().st_mode & stat.S_IWUSR) and os.access(target, os.W_OK) and os.access(target.parent, os.W_OK)
    )


def is_readable_by_others(path: Path) -> bool:
    """Windows has no such modes, and keeps other users out of a home folder."""
    return sys.platform != "win32" and bool(path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH))


def _backups_folder() -> Path:
    return standard_folder() / "backups"


def _folder_of(path: Path) -> Path:
    target = path.resolve()
    return _backups_folder() / f"{target.name.lstrip('.')[:60]}-{_digest(os.fsencode(target))[:12]}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_record(path: Path) -> Record | None:
    """A record that is missing or damaged counts as none. `uninstall --all` does without one."""
    try:
        return Record.model_validate(object_or_empty(path.read_text(encoding="utf-8")))
    except (OSError, UnicodeError, ValidationError):
        return None


def _write_record(record: Record) -> None:
    folder = _folder_of(record.path)
    text = json.dumps(record.model_dump(), default=str)
    _write_new_file(folder, text.encode()).replace(folder / _RECORD_FILE)


def _back_up(file: ClientFile) -> Path:
    folder = _folder_of(file.path)
    for level in (standard_folder(), _backups_folder(), folder):
        level.mkdir(mode=0o700, parents=True, exist_ok=True)
    now = time.strftime("%Y%m%d-%H%M%S-", time.gmtime())
    return _write_new_file(folder, file.document.content, prefix=now, suffix=file.path.suffix)


def _replace_if_unchanged(file: ClientFile, content: bytes) -> None:
    """A complete new file is renamed into place, so that a client never reads half of it. A link stays a link."""
    target = file.path.resolve()
    draft = _write_new_file(target.parent, content)
    try:
        shutil.copymode(target, draft)
        if sys.platform != "win32":
            owner = target.stat()
            with suppress(PermissionError):  # Only root can give a file away.
                os.chown(draft, owner.st_uid, owner.st_gid)
        if read_bounded(target, MAX_BYTES) != file.document.content:
            raise InputError(f"{file.path}: it has changed since it was read; quit {file.client.title} and try again")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _write_new_file(folder: Path, content: bytes, prefix: str = ".onceward-", suffix: str = ".tmp") -> Path:
    """Write a file that only the user can read, under a name that is not yet taken."""
    descriptor, name = tempfile.mkstemp(suffix, prefix, folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        Path(name).unlink()
        raise
    return Path(name)
