"""Patterns that name tools: `NAME`, `SERVER/NAME`, or a glob of either."""

from fnmatch import fnmatchcase


def is_glob(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")


def matches(pattern: str, server: str, tool: str) -> bool:
    return fnmatchcase(tool, pattern) or ("/" in pattern and fnmatchcase(f"{server}/{tool}", pattern))


def specificity(pattern: str) -> tuple[bool, int, bool, bool]:
    server, _, name = pattern.rpartition("/")
    return not is_glob(name), len(name.replace("*", "")), bool(server) and not is_glob(server), bool(server)
