"""Whether a local server keeps state in its process, as a browser, a shell and a database session do.

On such a server the meaning of a call depends on the calls before it, so a write is right only in the process that it
was asked of. MCP has no way to declare this, so it is inferred from the names of the server's tools.
"""

from collections.abc import Sequence

from onceward.common.values import Json
from onceward.policy.secret_names import words_of

# One of these anywhere in a tool's name shows a page, a screen or an interpreter that lasts between calls.
_STATEFUL_WORDS = {
    *("browser", "click", "navigate", "swipe", "mouse", "keyboard", "keystroke"),
    *("shell", "bash", "terminal", "repl", "kernel", "cd", "chdir", "cwd", "breakpoint"),
}
# So does one of the verbs on the left, if one of the nouns on the right follows it.
_THINGS_IN_USE = (
    "database db schema connection project workspace context account org organization team profile environment "
    "directory dir folder cluster namespace tab window page document workbook device session"
)
_STATEFUL_PHRASES = {
    "use switch select activate": _THINGS_IN_USE,
    "set change": "current active working context directory dir cwd",
    "connect disconnect attach": "database db server process device",
    "begin commit rollback": "transaction",
    "run execute exec eval evaluate": "python javascript js code cell",
}
# A tool that only reports, such as `get_click_stats` or `list_terminal_readers`, says nothing about state.
_REPORTING_WORDS = {"get", "list", "search", "count", "stats", "report", "analytics", "tracking"}
_STATEFUL_NAMES = {"connect", "disconnect", "eval", "evaluate"}


def keeps_state(tools: Sequence[Json]) -> bool:
    return any(_implies_state(words_of(str(tool.get("name")))) for tool in tools)


def _implies_state(words: list[str]) -> bool:
    if _REPORTING_WORDS.intersection(words):
        return False
    if _STATEFUL_WORDS.intersection(words) or " ".join(words) in _STATEFUL_NAMES:
        return True
    for verbs, nouns in _STATEFUL_PHRASES.items():
        for position, word in enumerate(words):
            # One more word may come between them, as in `switch_to_project`.
            following = words[position + 1 : position + 3]
            if word in verbs.split() and not set(following).isdisjoint(nouns.split()):
                return True
    return False
