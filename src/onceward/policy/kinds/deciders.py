"""Find the argument that says what a call does: a statement, an HTTP method or an action."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from onceward.policy.kinds import phrases
from onceward.policy.kinds.finding import Finding, strongest
from onceward.policy.kinds.graph_queries import judge_cypher, judge_graphql
from onceward.policy.kinds.kind import Kind
from onceward.policy.kinds.listing import MAX_NAME, Argument, Listing
from onceward.policy.kinds.purpose import UNKNOWN, Purpose, adjust_to_tool, says_it_only_reads
from onceward.policy.kinds.sql import judge_sql
from onceward.policy.kinds.verbs import CARRIERS, VERBS
from onceward.policy.kinds.words import name_words, with_singulars, word_set

Judge = Callable[[str], Finding | None]

_STATEMENT_ARGUMENTS = word_set("query queries statement statements stmt query_string query_text mutation document")


class _Language(NamedTuple):
    argument_names: frozenset[str]
    mention: re.Pattern[str]
    """The words with which a listing speaks of it."""
    judge: Judge


_LANGUAGES = [
    _Language(word_set("graphql graphql_query gql"), re.compile(r"graph ?ql|\bgql\b", re.IGNORECASE), judge_graphql),
    _Language(word_set("cypher cypher_query"), re.compile(r"cypher|neo4j|memgraph", re.IGNORECASE), judge_cypher),
    _Language(
        word_set("sql sqls sql_query sql_queries sql_statement sql_statements sql_text sql_command sql_script"),
        re.compile(r"(?i:sql|postgres|duckdb|clickhouse|bigquery|snowflake|redshift)|\b(?:SELECT|INSERT)\b"),
        judge_sql,
    ),
]
_DATABASE = re.compile(r"\b(?:databases?|db)\b|数据库", re.IGNORECASE)
_STATEMENT_NAME = re.compile(r"\b(?:SELECT|INSERT|UPDATE|DELETE|CREATE|DDL|DML)\b")
_REQUESTS = word_set("request http api query sql graphql")

_METHOD_ARGUMENTS = word_set("method http_method request_method verb http_verb")
_ADDRESS_ARGUMENTS = word_set("url uri path endpoint")
_HTTP_METHODS = {
    "GET": Finding("read", "the HTTP method is GET"),
    "HEAD": Finding("read", "the HTTP method is HEAD"),
    "OPTIONS": Finding("read", "the HTTP method is OPTIONS"),
    "PUT": Finding("set", "the HTTP method is PUT"),
    "DELETE": Finding("set", "the HTTP method is DELETE"),
    "PATCH": Finding("act", "the HTTP method is PATCH"),
    "POST": Finding("create", "the HTTP method is POST", plain=True),
}

# The first of these are actions even with no list of choices. The others are often something else, such as a shell
# command or a payment method.
_OPEN_ACTION_ARGUMENTS = word_set("action operation op")
_ACTION_ARGUMENTS = _OPEN_ACTION_ARGUMENTS | word_set("command cmd subcommand method mode action_type operation_type")
_INFORMATION_ACTIONS = word_set("status info details history stats logs summary exists")
_ARITHMETIC = word_set("multiply divide")


@dataclass(frozen=True, slots=True)
class Decider:
    argument: Argument
    judge_text: Judge

    otherwise: Finding
    """The finding for a call whose argument is missing or is not recognised."""

    can_create: bool = True

    def judge(self, value: object) -> Finding:
        """Judge the argument's value, which may be a list, as a batch of statements is."""
        values = value if isinstance(value, list) and value else [value]
        findings = [self.judge_text(item) if isinstance(item, str) else None for item in values]
        return strongest(finding or self.otherwise for finding in findings)


def find_decider(listing: Listing, purpose: Purpose) -> Decider | None:
    if purpose.name_verb is None or _leaves_the_work_open(listing, purpose.name_verb):
        return (
            _statement_decider(listing, purpose)
            or _method_decider(listing, purpose)
            or _action_decider(listing, purpose, needs_choices=False)
        )

    # The tool's name says what it does. `save_query` only stores its statement, and `create_webhook` its method. In
    # `list_events` an action is a filter, and in `create_rule` it is a part of the rule.
    verb = VERBS[purpose.name_verb]
    if verb.kind == "read" or verb.plain:
        return None
    # Free text is an action in `edit_note`, but in `log_event` it is what gets logged.
    return _action_decider(listing, purpose, needs_choices=purpose.finding.kind == "create")


def _leaves_the_work_open(listing: Listing, name_verb: str) -> bool:
    """Say whether the tool's name, like `run_query`, leaves it to an argument to say what is done."""
    if name_verb == "send":
        return not _REQUESTS.isdisjoint(listing.name)
    return name_verb in CARRIERS


def _statement_decider(listing: Listing, purpose: Purpose) -> Decider | None:
    # The word "query" is used for every kind of statement, so it does not show that a tool only reads.
    named_as_read = not {"read", "select", "fetch"}.isdisjoint(listing.name)
    selects_only = set(_STATEMENT_NAME.findall(listing.description)) == {"SELECT"}
    if says_it_only_reads(listing) or named_as_read or selects_only:
        otherwise = Finding("read", "it is described as only reading")
    else:
        otherwise = Finding("create", "it runs statements of any kind")

    for language in _LANGUAGES:
        for argument in listing.arguments:
            if argument.plain_name in language.argument_names:
                return Decider(argument, language.judge, otherwise)

    for argument in listing.arguments:
        if argument.plain_name not in _STATEMENT_ARGUMENTS:
            continue
        context = " ".join([*listing.name, listing.description, argument.description])
        for language in _LANGUAGES:
            if language.mention.search(context):
                return Decider(argument, language.judge, otherwise)
        if _DATABASE.search(context):
            # No language is named, so the query may be SQL or only words to search for.
            return Decider(argument, judge_sql, replace(purpose.finding, plain=False))
    return None


def _method_decider(listing: Listing, purpose: Purpose) -> Decider | None:
    for argument in listing.arguments:
        if argument.plain_name not in _METHOD_ARGUMENTS:
            continue
        methods = {choice.upper() for choice in argument.choices}
        if methods:
            is_http = methods <= {*_HTTP_METHODS, "TRACE", "CONNECT"}
        else:
            is_http = argument.plain_name != "method" or listing.has_argument(_ADDRESS_ARGUMENTS)
        if not is_http:
            continue
        if purpose.finding.kind == "read":
            otherwise = Finding("read", purpose.finding.reason)
        else:
            otherwise = Finding("create", "it makes HTTP requests of any kind")
        return Decider(argument, _judge_method, otherwise, can_create=not methods or "POST" in methods)
    return None


def _judge_method(method: str) -> Finding | None:
    return _HTTP_METHODS.get(method.strip().upper())


def _action_decider(listing: Listing, purpose: Purpose, *, needs_choices: bool) -> Decider | None:
    judge = partial(_judge_action, listing)
    for argument in sorted(listing.arguments, key=lambda argument: argument.plain_name not in _OPEN_ACTION_ARGUMENTS):
        if argument.plain_name not in _ACTION_ARGUMENTS or not _ARITHMETIC.isdisjoint(argument.choices):
            continue
        if not argument.choices:
            if argument.plain_name in _OPEN_ACTION_ARGUMENTS and not needs_choices:
                return Decider(argument, judge, _without_action(purpose, may_write=True))
            continue
        kinds = [finding.kind for finding in map(judge, argument.choices) if finding]
        if _are_actions(argument, kinds, purpose):
            otherwise = _without_action(purpose, may_write=set(kinds) != {"read"})
            return Decider(argument, judge, otherwise, can_create="create" in kinds)
    return None


def _are_actions(argument: Argument, kinds: list[Kind], purpose: Purpose) -> bool:
    """Say whether an argument's choices are things that the tool does. `kinds` holds those of the recognised ones."""
    if argument.plain_name == "mode":
        return not {"append", "prepend", "insert", "create"}.isdisjoint(argument.choices)
    if purpose.finding.kind == "create" and purpose.finding is not UNKNOWN and purpose.name_verb != "write":
        # If no choice creates or lists, they describe what the tool creates, as a rule's "allow" or "block" does.
        return "create" in kinds or "list" in argument.choices
    return 2 * len(kinds) >= len(argument.choices) or "create" in kinds


def _without_action(purpose: Purpose, *, may_write: bool) -> Finding:
    """Return the finding for an action that is not recognised."""
    if purpose.finding.kind == "act" or (purpose.finding.kind == "set" and purpose.name_verb):
        return purpose.finding
    if purpose.finding.kind == "read" and not may_write:
        return Finding("read", purpose.finding.reason)
    return Finding("create", "it does several things")


def _judge_action(listing: Listing, action: str) -> Finding | None:
    words = name_words(action[:MAX_NAME])
    candidates = phrases.name_phrases(words)
    if not candidates:
        return Finding("read", "the action asks for information") if action.lower() in _INFORMATION_ACTIONS else None
    phrase = phrases.likeliest(candidates)
    # An action that is a bare verb takes its object from the tool's name, as "add" does in `manage_labels`.
    finding = phrase.judge("the action", with_singulars(listing.name[-1:]) if len(words) == 1 else frozenset())
    return adjust_to_tool(phrases.with_joined_verbs(finding, words, "the action"), listing, phrase)
