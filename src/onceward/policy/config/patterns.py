"""The form of a server's name, and the patterns that name tools: `NAME`, `SERVER/NAME`, or a glob of either."""

from fnmatch import fnmatchcase

NAME_FORM = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"


def is_glob(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")


def matches(pattern: str, server: str, tool: str) -> bool:
    return fnmatchcase(tool, pattern) or ("/" in pattern and fnmatchcase(f"{server}/{tool}", pattern))


def may_overlap(pattern: str, other: str) -> bool:
    """Whether some tool could match both patterns. Any two globs are taken to."""
    name, other_name = pattern.rpartition("/")[2], other.rpartition("/")[2]
    both_are_globs = is_glob(name) and is_glob(other_name)
    return both_are_globs or fnmatchcase(name, other_name) or fnmatchcase(other_name, name)


def specificity(pattern: str) -> tuple[bool, int, bool, bool]:
    """A sort key that is higher for a narrower pattern. The tool's part counts for more than the server's."""
    server, _, name = pattern.rpartition("/")
    names_one_tool = not is_glob(name)
    fixed_characters = len(name.replace("*", ""))
    has_server = bool(server)
    names_one_server = has_server and not is_glob(server)
    return names_one_tool, fixed_characters, names_one_server, has_server
