"""Judge SQL by its statements, in the dialects of PostgreSQL, MySQL, SQLite, SQL Server and their relatives."""

import re
from itertools import pairwise

from onceward.common.values import Json
from onceward.policy.kinds.finding import Finding, strongest
from onceward.policy.kinds.kind import Kind
from onceward.policy.kinds.words import word_set

# Every comment and literal also ends at the end of the text, so an unclosed one is scanned only once.
_SHARED_TOKENS = r"""
    | (?P<quoted> `[^`]*+`? | \[[\w\ ]*+\] | \$(?P<tag>(?:[^\W\d]\w{0,62})?)\$ .*? (?:\$(?P=tag)\$|\Z) )
    | (?P<token> \w[\w$]*+ | [;().=] )
"""
_STANDARD = re.compile(
    r"""--[^\r\n]*+ | /\* .*? (?:\*/|\Z)
    | (?P<string> [eE]'(?:[^'\\]|\\.)*+'? | '[^']*+'? | "[^"]*+"? )"""
    + _SHARED_TOKENS,
    re.VERBOSE | re.DOTALL,
)
# MySQL has `#` comments and backslash escapes, and it runs what is inside `/*! ... */`.
_MYSQL = re.compile(
    r"""(?:--|\#)[^\r\n]*+ | /\*!\d*+ | /\* .*? (?:\*/|\Z)
    | (?P<string> '(?:[^'\\]|\\.)*+'? | "(?:[^"\\]|\\.)*+"? )"""
    + _SHARED_TOKENS,
    re.VERBOSE | re.DOTALL,
)

# This token stands for any string or quoted name.
_QUOTED = "?"

_QUERIES = word_set("SELECT WITH VALUES TABLE FROM")
_DESCRIPTIONS = word_set("SHOW DESCRIBE DESC")
_SETTINGS = word_set(
    """ABORT ANALYZE ATTACH BEGIN CHECKPOINT COMMENT COMMIT DECLARE DETACH DROP END GO IF LOCK OPTIMIZE REFRESH REINDEX
    RELEASE RESET ROLLBACK SAVEPOINT SET START TRUNCATE UNLOCK USE VACUUM"""
)
_CHANGES = word_set("INSERT REPLACE UPSERT UPDATE DELETE MERGE CREATE ALTER CALL EXEC EXECUTE")

# These statements name other statements without running them, so only their first word counts.
_BY_FIRST_WORD: dict[str, Kind] = {
    "ALTER": "act",
    "FETCH": "act",
    "GRANT": "set",
    "MERGE": "act",
    "RENAME": "act",
    "REVOKE": "set",
}

# After one of these, a word such as UPDATE is a name or part of a clause, as in `FOR UPDATE` or `INSERT OR REPLACE`.
_NOT_BEFORE_A_STATEMENT = word_set(". AS FOR KEY DO OR")

# Keywords that a parenthesis may follow, and functions that are known to change nothing.
_HARMLESS_CALLS = word_set(
    """( = ALL AND ANY ARRAY AS BETWEEN BY CASE DISTINCT ELSE EXCEPT EXISTS FILTER FROM GROUP HAVING IN INTERSECT JOIN
    LATERAL LIKE LIMIT MATERIALIZED NOT OFFSET ON OR OVER ROW SELECT THEN TOP UNION USING VALUES WHEN WHERE
    ABS ARRAY_AGG AVG CAST CEIL CHAR COALESCE CONCAT CONVERT COUNT DATE DATEADD DATEDIFF DATETIME DATE_FORMAT DATE_PART
    DATE_TRUNC DECIMAL DENSE_RANK EXTRACT FLOOR GETDATE GREATEST GROUP_CONCAT IF IFNULL INSTR ISNULL JSON_AGG
    JSON_EXTRACT LAG LEAD LEAST LEFT LENGTH LOWER MAX MIN MONTH NOW NULLIF NUMERIC RANK REPLACE RIGHT ROUND ROW_NUMBER
    STRFTIME STRING_AGG SUBSTR SUBSTRING SUM TO_CHAR TO_DATE TRIM UPPER VARCHAR VERSION YEAR"""
)
_CHANGING_FUNCTIONS = word_set("NEXTVAL SETVAL SET_CONFIG PG_NOTIFY PG_CANCEL_BACKEND PG_TERMINATE_BACKEND DBLINK_EXEC")
_CREATING_FUNCTION_PREFIXES = ("CREATE_", "INSERT_", "SEND_", "PLACE_", "SUBMIT_", "ENQUEUE_")

_READING_PRAGMAS = word_set(
    """DATABASE_LIST FOREIGN_KEY_CHECK FOREIGN_KEY_LIST INDEX_INFO INDEX_LIST INDEX_XINFO INTEGRITY_CHECK QUICK_CHECK
    TABLE_INFO TABLE_LIST TABLE_XINFO"""
)

_HOLDS_SQL = re.compile(r"sql|query|queries|statement|stmt", re.IGNORECASE)

# PostgreSQL chooses a new name for each `CREATE INDEX ON ...`.
_CREATES_NAMED_OBJECT = re.compile(
    r"CREATE (?:(?:TEMP|TEMPORARY|UNIQUE|VIRTUAL|UNLOGGED|MATERIALIZED) )?"
    r"(?:TABLE|VIEW|SCHEMA|DATABASE|SEQUENCE|TRIGGER|TYPE|INDEX(?! (?:CONCURRENTLY )?ON )) "
)

_UNKNOWN = Finding("create", "the SQL has a statement that is not recognised")


def judge_sql(text: str) -> Finding | None:
    """Return the kind of the strongest statement, or None if the text is not recognised as SQL.

    The dialect is not known. Where dialects disagree on where a comment or a string ends, both readings are judged.
    """
    dialects = [_STANDARD]
    if "\\" in text or "#" in text or "/*!" in text:
        dialects.append(_MYSQL)
    findings: list[Finding] = []
    for dialect in dialects:
        reading = [_judge_statement(statement) for statement in _statements(text, dialect)]
        if any(finding is not _UNKNOWN for finding in reading):
            findings += reading
    return strongest(findings) if findings else None


def may_stop_halfway(arguments: Json) -> bool:
    """Whether a call has SQL in which a change comes before another statement, outside one transaction.

    Some databases commit each statement by itself, so an error about a later one does not undo the change.
    """
    for name, value in arguments.items():
        texts = value if isinstance(value, list) else [value]
        if _HOLDS_SQL.search(name) and all(isinstance(text, str) for text in texts):
            earlier = _statements("\n;".join(texts), _STANDARD)[:-1]
            first_words = [statement[0] for statement in earlier]
            is_one_transaction = first_words[:1] in (["BEGIN"], ["START"]) and "COMMIT" not in first_words
            if not is_one_transaction and any(map(_changes, earlier)):
                return True
    return False


def _statements(text: str, dialect: re.Pattern[str]) -> list[list[str]]:
    statements: list[list[str]] = [[]]
    for match in dialect.finditer(text):
        token = match["token"]
        if token == ";":
            statements.append([])
        elif token == "(" and not statements[-1]:
            continue
        elif token:
            statements[-1].append(token.upper())
        elif match["string"] or match["quoted"]:
            statements[-1].append(_QUOTED)
    return [statement for statement in statements if statement]


def _judge_statement(tokens: list[str]) -> Finding:
    if tokens[0] == "EXPLAIN":
        return _judge_explain(tokens)
    first = tokens[0]
    reason = f"the SQL has {first}"
    if first in _DESCRIPTIONS:
        return Finding("read", reason, plain=True)
    if first in _BY_FIRST_WORD:
        return Finding(_BY_FIRST_WORD[first], reason)
    if first == "PRAGMA":
        return _judge_pragma(tokens)
    if first == "CREATE":
        return _judge_create(tokens)
    if first == "COPY" and "TO" in tokens:
        return strongest([Finding("set", "the SQL has COPY TO"), *_changes(tokens)])
    if first in ("COPY", "LOAD"):
        return Finding("create", reason, plain=True)
    if first == "DO":
        return Finding("create", "the SQL runs a block of code")
    if first in _QUERIES:
        return strongest([_judge_query(tokens), *_changes(tokens)])
    if first in _SETTINGS:
        return strongest([Finding("set", reason), *_changes(tokens)])
    if first in _CHANGES:
        return strongest(_changes(tokens) or [_UNKNOWN])
    return _UNKNOWN


def _judge_explain(tokens: list[str]) -> Finding:
    """EXPLAIN only plans its statement, but EXPLAIN ANALYZE also runs it."""
    for position, token in enumerate(tokens):
        if token in _QUERIES or token in _CHANGES:
            if {"ANALYZE", "ANALYSE"}.isdisjoint(tokens[:position]):
                break
            return _judge_statement(tokens[position:])
    return Finding("read", "the SQL has EXPLAIN", plain=True)


def _judge_pragma(tokens: list[str]) -> Finding:
    if not _READING_PRAGMAS.isdisjoint(tokens[:4]):
        return Finding("read", "the SQL has a PRAGMA that reads", plain=True)
    if "=" in tokens or "(" in tokens:
        return Finding("set", "the SQL has a PRAGMA with a value")
    return Finding("read", "the SQL has a PRAGMA with no value")


def _judge_create(tokens: list[str]) -> Finding:
    opening = " ".join(tokens[:8])
    if "IF NOT EXISTS" in opening or opening.startswith(("CREATE OR REPLACE", "CREATE OR ALTER")):
        return Finding("set", "the SQL has a CREATE that allows for an existing object")
    if _CREATES_NAMED_OBJECT.match(opening):
        # The database refuses a second object of the same name, so a repeat makes one only if the first is gone.
        return Finding("act", "the SQL has a CREATE of a named object")
    return Finding("create", "the SQL has CREATE", plain=True)


def _judge_query(tokens: list[str]) -> Finding:
    functions = {name for name, following in pairwise(tokens) if following == "("} - _HARMLESS_CALLS
    if "INTO" in tokens and {"INSERT", "REPLACE", "UPSERT", "MERGE"}.isdisjoint(tokens):
        return Finding("create", "the SQL has SELECT INTO", plain=True)
    if any(name.startswith(_CREATING_FUNCTION_PREFIXES) for name in functions):
        return Finding("create", "the SQL calls a function whose name says that it creates")
    if functions & _CHANGING_FUNCTIONS or "NEXTVAL" in tokens:
        return Finding("act", "the SQL calls a function that changes something")
    # A schema may have its own function with a familiar name, as in `billing.count(...)`.
    calls_into_a_schema = (".", "(") in zip(tokens, tokens[2:], strict=False)
    if functions or calls_into_a_schema:
        return Finding("read", "the SQL is a query that calls an unknown function")
    # FOR begins a clause that takes locks, or SQL Server's NEXT VALUE FOR.
    return Finding("read", "the SQL is a query", plain="FOR" not in tokens)


def _changes(tokens: list[str]) -> list[Finding]:
    """Find the changes anywhere in a statement, since they may be in a WITH clause or follow with no semicolon."""
    pairs = set(pairwise(tokens))
    handles_conflict = ("ON", "CONFLICT") in pairs or ("DUPLICATE", "KEY") in pairs
    updates_on_conflict = ("DO", "UPDATE") in pairs or ("KEY", "UPDATE") in pairs
    # With several INSERTs, there is no telling which of them the clause belongs to.
    is_upsert = handles_conflict and tokens.count("INSERT") == 1
    picks_rows = not {"LIMIT", "TOP", "SELECT"}.isdisjoint(tokens)

    findings = []
    for position, token in enumerate(tokens):
        if token not in _CHANGES or (position and tokens[position - 1] in _NOT_BEFORE_A_STATEMENT):
            continue
        following = tokens[position + 1 : position + 3]
        if following[:1] == ["("] and token in ("INSERT", "REPLACE"):
            continue  # These are also the names of string functions.
        if token == "INSERT":
            if is_upsert or _allows_for_existing_rows(following):
                findings.append(Finding("act" if updates_on_conflict else "set", "the SQL has an upsert"))
            else:
                findings.append(Finding("create", "the SQL has INSERT", plain=True))
        elif token in ("REPLACE", "UPSERT"):
            findings.append(Finding("set", "the SQL has an upsert"))
        elif token == "DELETE":
            # A DELETE that picks its rows with a limit or a subquery may pick others the next time.
            findings.append(Finding("act" if picks_rows else "set", "the SQL has DELETE"))
        elif token == "CREATE":
            findings.append(_judge_create(tokens[position : position + 8]))
        elif token in ("CALL", "EXEC", "EXECUTE"):
            findings.append(Finding("create", "the SQL calls a procedure, which may do anything"))
        else:
            findings.append(Finding("act", f"the SQL has {token}"))
    return findings


def _allows_for_existing_rows(after_insert: list[str]) -> bool:
    match after_insert:
        case ["IGNORE" | "OVERWRITE", *_] | ["OR", "IGNORE" | "REPLACE"]:
            return True
    return False
