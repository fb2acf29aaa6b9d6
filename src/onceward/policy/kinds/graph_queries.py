"""Judge GraphQL documents and Cypher queries."""

import re
from itertools import pairwise

from onceward.policy.kinds import phrases
from onceward.policy.kinds.finding import Finding, strongest
from onceward.policy.kinds.listing import MAX_NAME
from onceward.policy.kinds.verbs import Rank
from onceward.policy.kinds.words import name_words, word_set

_GRAPHQL_TOKEN = re.compile(
    r'''\#[^\r\n]*+ | """ (?:\\"""|.)*? (?:"""|\Z) | "(?:[^"\\]|\\.)*+"? | @\w*+ | (\w++ | [{}():] | \.\.\.)''',
    re.VERBOSE | re.DOTALL,
)
_CYPHER_TOKEN = re.compile(
    r"""//[^\r\n]*+ | /\* .*? (?:\*/|\Z) | '(?:[^'\\]|\\.)*+'? | "(?:[^"\\]|\\.)*+"? | `[^`]*+`?
    | [.:$]\w++ | \w++\s*+:(?=\s|['"$\d]) | (\w++)""",
    re.VERBOSE | re.DOTALL,
)

_CYPHER_OPENINGS = word_set("CALL CREATE DROP EXPLAIN LOAD MATCH MERGE OPTIONAL PROFILE RETURN SHOW UNWIND USE WITH")
_CYPHER_CHANGES = {
    "CREATE": Finding("create", "the Cypher has CREATE", plain=True),
    "INSERT": Finding("create", "the Cypher has INSERT", plain=True),
    "SET": Finding("act", "the Cypher has SET"),
    "CALL": Finding("act", "the Cypher has CALL"),
    "MERGE": Finding("set", "the Cypher has MERGE"),
    "DELETE": Finding("set", "the Cypher has DELETE"),
    "REMOVE": Finding("set", "the Cypher has REMOVE"),
    "DROP": Finding("set", "the Cypher has DROP"),
}
_CREATING_PROCEDURE = re.compile(r"\bapoc\.(?:create|periodic|refactor|cypher|do)\.", re.IGNORECASE)
_MUTATION = Finding("create", "the GraphQL is a mutation")


def judge_graphql(text: str) -> Finding | None:
    """Return the kind of the strongest operation, or None if the text has none. A mutation is judged by its fields."""
    tokens = [token for token in _GRAPHQL_TOKEN.findall(text) if token]
    findings = []
    operation = None
    braces = parentheses = 0
    for token, following in pairwise([*tokens, ""]):
        if token in ("(", ")"):
            parentheses += 1 if token == "(" else -1
        elif parentheses:
            continue
        elif token == "{":
            if braces == 0 and operation in (None, "query", "subscription"):
                findings.append(Finding("read", "the GraphQL is a query", plain=operation != "subscription"))
            braces += 1
        elif token == "}":
            braces -= 1
            if braces == 0:
                operation = None
        elif braces == 0:
            operation = operation or token
        elif braces == 1 and operation == "mutation" and ":" not in (token, following):
            findings.append(_judge_mutation_field(token))
    return strongest(findings) if findings else None


def _judge_mutation_field(field: str) -> Finding:
    words = name_words(field[:MAX_NAME])
    candidates = phrases.name_phrases(words)
    if not candidates:
        return _MUTATION
    phrase = phrases.likeliest(candidates)
    source = "the mutation's name"
    finding = phrases.with_joined_verbs(phrase.judge(source), words, source)
    return _MUTATION if finding.kind == "read" or phrase.verb.rank == Rank.OFTEN_A_NOUN else finding


def judge_cypher(text: str) -> Finding | None:
    """Return the kind of the strongest clause, or None if the text is not recognised as Cypher."""
    words = [word.upper() for word in _CYPHER_TOKEN.findall(text) if word]
    if not words or words[0] not in _CYPHER_OPENINGS:
        return None
    findings = [Finding("read", "the Cypher only reads", plain=True)]
    for position, word in enumerate(words):
        is_part_of_merge = position > 0 and words[position - 1] == "ON"
        if word == "CREATE" and (is_part_of_merge or "IF NOT EXISTS" in " ".join(words[position : position + 7])):
            findings.append(Finding("set", "the Cypher has a CREATE that allows for an existing object"))
        elif word in _CYPHER_CHANGES:
            findings.append(_CYPHER_CHANGES[word])
    if _CREATING_PROCEDURE.search(text):
        findings.append(Finding("create", "the Cypher calls a procedure that may create"))
    return strongest(findings)
