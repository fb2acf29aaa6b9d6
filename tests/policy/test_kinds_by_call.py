"""The kind of a call to a tool that does several things."""

import pytest

from onceward.policy.kinds.infer import ToolKinds

TEXT = {"type": "string"}


def tool(name, description="", hints=None, **properties):
    schema = {"properties": properties, "$defs": {"Action": {"enum": ["list", "create"]}}}
    return ToolKinds({"name": name, "description": description, "inputSchema": schema, "annotations": hints})


def verdict(kinds, value):
    inference = kinds.for_call({kinds.decided_by: value})
    return "sure" if inference.sure else inference.kind


@pytest.mark.parametrize(
    ("expected", "sql"),
    [
        ("sure", "select count(*), max(total) from orders where id in (1, 2)"),
        ("sure", "(SELECT 1) UNION (SELECT 2);"),
        ("sure", "-- insert later\nSELECT 'insert; it''s', \"update\", [delete], o.create FROM o /* ; drop */"),
        ("sure", "SELECT $x$; INSERT INTO t $x$"),
        ("sure", "# don't insert\nSELECT 1"),
        ("sure", "WITH recent AS (SELECT * FROM orders) SELECT replace(name, 'a', 'b') FROM recent"),
        ("sure", "SHOW CREATE TABLE orders"),
        ("sure", "EXPLAIN INSERT INTO orders VALUES (1)"),
        ("sure", "PRAGMA main.table_info(orders)"),
        ("read", "SELECT tidy_up(3)"),
        ("read", 'SELECT "tidy up"(3)'),
        ("read", "SELECT billing.count(3)"),
        ("read", "SELECT 1; SELECT tidy_up(3)"),
        ("read", "SELECT * FROM orders FOR UPDATE"),
        ("read", "PRAGMA optimize"),
        ("set", "PRAGMA journal_mode = WAL"),
        ("set", "DELETE FROM orders WHERE id = 4"),
        ("set", "DROP TABLE orders"),
        ("set", "GRANT INSERT ON orders TO clerk"),
        ("set", "CREATE TABLE IF NOT EXISTS t (id int REFERENCES u ON DELETE CASCADE)"),
        ("set", "CREATE OR REPLACE FUNCTION f() AS $$ BEGIN; INSERT INTO t VALUES (1); END $$"),
        ("set", "INSERT OR REPLACE INTO t VALUES (1)"),
        ("set", "INSERT INTO t VALUES (1) ON CONFLICT (id) DO NOTHING"),
        ("act", "INSERT INTO t VALUES (1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1"),
        ("act", "INSERT INTO t VALUES (1) ON DUPLICATE KEY UPDATE n = n + 1"),
        ("act", "UPDATE stock SET n = n - 1"),
        ("act", "DELETE FROM jobs ORDER BY id LIMIT 1"),
        ("act", "WITH moved AS (UPDATE t SET n = 1 RETURNING *) SELECT * FROM moved"),
        ("act", "ALTER TABLE t ADD c int"),
        ("act", "SELECT nextval('ids')"),
        ("create", "insert into orders values ('nut')"),
        ("create", "BEGIN; SELECT 1; INSERT INTO t VALUES (1); COMMIT"),
        ("create", "SELECT 1 INSERT INTO t VALUES (1)"),
        ("create", "SET NOCOUNT ON INSERT INTO t VALUES (1)"),
        ("create", "WITH made AS (INSERT INTO t VALUES (1) RETURNING id) SELECT * FROM made"),
        ("create", "WITH one AS (SELECT 1) INSERT INTO t SELECT * FROM one"),
        ("create", "SELECT * INTO copied FROM orders"),
        ("create", "EXPLAIN (ANALYZE, BUFFERS) INSERT INTO t VALUES (1)"),
        ("create", "SELECT 'a\\'; INSERT INTO t VALUES (1)"),
        ("create", "SELECT 'a\\''; INSERT INTO t VALUES (1)"),
        ("act", "CREATE TABLE t (id int)"),
        ("act", "CREATE UNIQUE INDEX by_id ON t (id)"),
        ("create", "CREATE INDEX ON t (id)"),
        ("create", "CREATE TABLE t (id int); INSERT INTO t VALUES (1)"),
        ("create", "CALL settle_day()"),
        ("create", "SELECT create_order(4)"),
        ("create", "COPY t FROM 'rows.csv'"),
        ("create", "SELECT 1; FROBNICATE t"),
        ("create", ["SELECT 1", "INSERT INTO t VALUES (1)"]),
        ("create", ""),
        ("create", 5),
    ],
)
def test_sql_is_judged_by_its_strongest_statement(expected, sql):
    assert verdict(tool("execute_sql", sql=TEXT), sql) == expected


@pytest.mark.parametrize("unit", ["'", "/*", "$a$ $b", "[a ", "(", '"""\\', "explain analyze ", "insert ", "a "])
@pytest.mark.parametrize("language", ["sql", "graphql", "cypher"])
def test_a_long_broken_statement_is_judged_without_being_quoted(language, unit):
    inference = tool("run", **{language: TEXT}).for_call({language: unit * 20_000})
    assert inference.kind in ("read", "create")
    assert len(inference.reason) < 80


@pytest.mark.parametrize(
    ("expected", "document"),
    [
        ("sure", '{ search(text: "mutation { addStar }") { id } }'),
        ("sure", "# mutation\nquery Issues($f: F = {a: 1}) { issues { ...F } } fragment F on Issue { id }"),
        ("set", "mutation CreateIt { made: issueUpdate(input: {create: 1}) { created } }"),
        ("create", "mutation { deleteIssue(id: 1) { id } issueCreate { id } }"),
        ("create", "query A { a } mutation B { frobnicate }"),
        ("create", "mutation { getToken }"),
        ("create", "not a document"),
    ],
)
def test_graphql_is_judged_by_its_operation(expected, document):
    assert verdict(tool("query", "Run a GraphQL operation", query=TEXT), document) == expected


@pytest.mark.parametrize(
    ("expected", "query"),
    [
        ("sure", "MATCH (n:Create {set: 'CREATE'}) RETURN n.delete // CREATE"),
        ("set", "MERGE (n:Person {name: $name})"),
        ("set", "MATCH (n) DETACH DELETE n"),
        ("act", "MERGE (n:Person) ON CREATE SET n.visits = 1"),
        ("create", "MATCH (a), (b) CREATE (a)-[:KNOWS]->(b)"),
        ("create", "CALL apoc.create.node(['A'], {})"),
    ],
)
def test_cypher_is_judged_by_its_strongest_clause(expected, query):
    assert verdict(tool("run_cypher", query=TEXT), query) == expected


@pytest.mark.parametrize(
    ("expected", "method"),
    [("read", "get"), ("read", None), ("set", "PUT"), ("act", "PATCH"), ("create", "POST"), ("create", "BREW")],
)
def test_a_request_is_judged_by_its_method_or_the_schemas_default(expected, method):
    assert verdict(tool("send_request", url=TEXT, method={"default": "GET"}), method) == expected


def test_a_choice_of_list_shows_that_the_choices_are_actions():
    tabs = tool("browser_tabs", "List, create or close a tab.", action={"enum": ["list", "new", "close"]})
    assert [tabs.for_call({"action": action}).kind for action in ("list", "new")] == ["read", "act"]


def test_a_tool_that_sounds_like_a_read_creates_when_its_argument_says_so():
    assert verdict(tool("fetch", url=TEXT, method=TEXT), None) == "read"
    assert verdict(tool("fetch", url=TEXT, method=TEXT), "POST") == "create"
    assert not tool("fetch", method={"enum": ["GET", "HEAD"]}).can_create
    reader = tool("read_query", "Query the SQLite database", query=TEXT)
    assert (reader.default.kind, reader.default.sure, reader.can_create) == ("read", False, True)
    assert verdict(reader, "INSERT INTO t VALUES (1)") == "create"


def test_a_tool_that_is_described_as_selecting_still_has_its_statements_judged():
    kinds = tool("query_table", "Executes a SQL SELECT query", sql=TEXT)
    assert (kinds.default.kind, verdict(kinds, "INSERT INTO t VALUES (1)")) == ("read", "create")


def test_actions_decide_although_the_description_names_them_all():
    kinds = tool("browser_tabs", "List, create or close tabs", action={"enum": ["list", "new", "close"]})
    assert (verdict(kinds, "list"), verdict(kinds, "new")) == ("sure", "act")


def test_a_session_that_runs_a_command_is_an_act_and_any_other_is_a_create():
    assert tool("session_create", command=TEXT).default.kind == "act"
    assert tool("session_create", price=TEXT).default.kind == "create"


def test_a_query_of_an_unnamed_database_may_be_sql_or_search_words():
    kinds = tool("query_recipes", "Query the recipe database", query=TEXT)
    assert verdict(kinds, "lentil soup") == "read"
    assert verdict(kinds, "INSERT INTO recipes VALUES (1)") == "create"


def test_a_hint_gives_way_only_for_the_calls_that_plainly_create():
    kinds = tool("query", hints={"readOnlyHint": True}, sql=TEXT)
    assert kinds.for_call({"sql": "SELECT 1"}).declared
    assert verdict(kinds, "CALL report()") == "read"
    assert verdict(kinds, "INSERT INTO t VALUES (1)") == "create"


@pytest.mark.parametrize(
    ("name", "properties", "expected"),
    [
        (
            "manage_dns",
            {"action": {"enum": ["list", "add", "delete"]}},
            {"list": "sure", "add": "create", "x": "create"},
        ),
        ("manage_dns", {"operation": TEXT}, {"getRecord": "sure", "status": "read", "remove": "set", "x": "create"}),
        ("manage_dns", {"action": {"anyOf": [{"$ref": "#/$defs/Action"}]}}, {"list": "sure", "create": "create"}),
        ("ticket_write", {"method": {"enum": ["create", "update"]}}, {"create": "create", "update": "set"}),
        ("editor", {"command": {"oneOf": [{"const": "view"}, {"const": "str_replace"}]}}, {"str_replace": "act"}),
        ("write_file", {"mode": {"enum": ["fresh", "append"]}}, {"fresh": "set", "append": "create", None: "set"}),
        ("edit_note", {"operation": TEXT}, {"append": "create", "find_replace": "act", "x": "act"}),
        ("browser_tabs", {"action": {"enum": ["list", "new", "close"]}}, {"list": "sure", "new": "act"}),
    ],
)
def test_an_action_is_judged_like_a_name(name, properties, expected):
    kinds = tool(name, **properties)
    assert {action: verdict(kinds, action) for action in expected} == expected


@pytest.mark.parametrize(
    ("name", "description", "properties", "kind"),
    [
        ("create_webhook", "", {"url": TEXT, "method": {"enum": ["GET", "POST"]}}, "create"),
        ("create_rule", "", {"action": {"enum": ["allow", "block"]}}, "create"),
        ("firewall", "Add a rule", {"action": {"enum": ["allow", "block"]}}, "create"),
        ("send_payment", "", {"method": {"enum": ["check", "transfer"]}}, "create"),
        ("log_event", "", {"action": TEXT}, "create"),
        ("send_event", "", {"action": TEXT}, "create"),
        ("send_alert", "", {"url": TEXT, "method": {"enum": ["GET", "POST"]}}, "create"),
        ("save_query", "", {"sql": TEXT}, "create"),
        ("explain_query", "", {"sql": TEXT}, "read"),
        ("list_events", "", {"action": {"enum": ["create", "delete"]}}, "read"),
        ("search", "Search the product database", {"query": TEXT}, "read"),
        ("calculator", "", {"operation": {"enum": ["add", "multiply"]}}, "read"),
        ("run_command", "", {"command": TEXT}, "act"),
    ],
)
def test_an_argument_that_is_only_data_decides_nothing(name, description, properties, kind):
    kinds = tool(name, description, **properties)
    assert (kinds.decided_by, kinds.default.kind, kinds.can_create) == (None, kind, kind == "create")
