"""The name under which whoever can open the ledger acts in it."""

import getpass


def os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a number that has no name.
        return "user"
