"""Patterns that name tools: `NAME`, `SERVER/NAME`, or a glob of either."""

from fnmatch import fnmatchcase


def is_glob(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")


def matches(pattern: str, server: str, tool: str) -> bool:
    return fnmatchcase(tool, pattern) or ("/" in pattern and fnmatchcase(f"{server}/{tool}", pattern))


def specificity(pattern: str) -> tuple[bool, int, bool, bool]:
    """A sort key that is higher for a narrower pattern. The tool's part counts for more than the server's."""
    server, _, name = pattern.rpartition("/")
    names_one_tool = not is_glob(name)
    fixed_characters = len(name.replace("*", ""))
    has_server = bool(server)
    names_one_server = has_server and not is_glob(server)
    return names_one_tool, fixed_characters, names_one_server, has_server
