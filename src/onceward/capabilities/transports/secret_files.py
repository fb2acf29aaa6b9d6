"""Reads the secrets that a server's `headers` and `env` name as `${file:PATH}`.

The configuration keeps the reference, and the file is read when the secret is used. So the path is part of the server's
target and the secret is not, and replacing the secret leaves waiting steps where they are.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from onceward.capabilities.transports.interface import TransportError
from onceward.policy.config.servers import FILE_REFERENCE

_MAX_CHARACTERS = 65_536


def with_secrets(settings: Mapping[str, str]) -> dict[str, str]:
    """Replace each reference with its file's text as it is now, or raise `TransportError`."""
    return {name: FILE_REFERENCE.sub(_read, value) for name, value in settings.items()}


def _read(reference: re.Match[str]) -> str:
    path = reference[1]
    try:
        with Path(path).open(encoding="utf-8") as file:
            text = file.read(_MAX_CHARACTERS + 1)
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except UnicodeError:
        problem = "is not UTF-8"
    else:
        if text.strip() and len(text) <= _MAX_CHARACTERS:
            return text.strip()
        problem = f"is empty or has more than {_MAX_CHARACTERS} characters"
    raise TransportError(f"needs the secret in {path}, which {problem}")
