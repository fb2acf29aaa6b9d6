# mcp-server-sqlite

whole: true
signature:
  write_query: [query]
  read_query: [query]
  append_insight: [insight]

anchors:
  # Errors are plain results. Each statement has a connection of its own, which rolls back when the statement fails.
  - &outcomes
    - {when: 'text.matches(r"^Database error: database (table )?is locked")', outcome: retryable_failure}
    # These can come from the commit.
    - {when: 'text.matches(r"^Database error: (disk I/O error|database or disk is full)")', outcome: side_effect_unknown}
    # A statement that begins so may run outside a transaction, where `OR FAIL` keeps the rows before the bad one.
    - when: >-
        text.startsWith("Database error: ") && args.query.matches(r"(?i)^\s*(WITH\b|--|/\*)")
        && !text.matches(r"^Database error: (near |no such |unrecognized token|incomplete input|You can only execute)")
      outcome: side_effect_unknown
    - when: >-
        text.matches(r"^(Database error: |Error: (SELECT queries are not|Only CREATE TABLE|Missing arguments))")
      outcome: validation_failure
    - {when: 'text.startsWith("Error: ")', outcome: side_effect_unknown}
    # The server opens a transaction for REPLACE and never commits it.
    - {when: 'args.query.matches(r"(?i)^\s*REPLACE\b")', outcome: validation_failure}
    # Nor does it commit a change that follows a comment. Whether one was opened depends on its version of Python.
    - when: >-
        args.query.matches(r"(?is)^\s*((--[^\n]*\n|/\*.*?\*/)\s*)+(INSERT|UPDATE|DELETE|REPLACE)\b")
      outcome: side_effect_unknown

reads: [read_query, list_tables, describe_table]

tools:
  write_query:
    outcomes: *outcomes
    rollback: {strategy: none, point_of_no_return: the statement is committed}
    drill:
      setup:
        - {tool: create_table, arguments: {query: "CREATE TABLE IF NOT EXISTS onceward_drill (token TEXT)"}}
      arguments: {query: "INSERT INTO onceward_drill VALUES ('{{ token }}')"}
      count:
        tool: read_query
        arguments: {query: "SELECT token FROM onceward_drill WHERE token LIKE '{{ token }}%'"}
        effects: size(text.split(token)) - 1

  create_table:
    # A second one fails or does nothing.
    kind: set
    recovery: agent
    outcomes: *outcomes
    reconcile:
      settle: 10s
      lookups:
        - tool: list_tables
          before: true
          remember: >-
            findAll(args.query.lowerAscii(),
                    r'^\s*create table\s+(?:if not exists\s+)?["`\[]?(\w+)["`\]]?\s*(?:\(|as\s)')[0]
          matches: >-
            findAll(text.lowerAscii(), r"'name': '(\w+)'").filter(name, name == before).map(name, {"id": name})
          inconclusive_when: before == null || !text.startsWith("[")
    rollback: {strategy: manual_only, point_of_no_return: rows are added to the table}
    drill:
      arguments: {query: "CREATE TABLE {{ token }} (id INTEGER)"}
      count: {tool: list_tables, effects: size(text.split(token)) - 1}

  append_insight:
    outcomes:
      - {when: 'text.startsWith("Error: ")', outcome: side_effect_unknown}
    rollback: {strategy: none, point_of_no_return: "it is in the memo, until the server restarts"}
