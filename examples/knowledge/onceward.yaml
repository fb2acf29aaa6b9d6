servers:
  knowledge: {command: "${PYTHON:-python}", args: [server.py]}

hooks: ["freshness:before_tool_call"]     # freshness.py, beside this file

runs:
  max_calls: 50
  stop_on: [waiting_for_person]           # the whole run pauses while one of its writes awaits a person
  fanout:                                 # checked before any subagent starts
    subagent_count: 4
    max_parallel_branches: 2
    max_depth: 1
    token_budget: 50000

tools:
  search:
    rate_limit: {per_run_per_minute: 10}  # reads can be limited too

  remember:
    expires: 5m                           # a note that has waited this long is stale: it is neither sent nor retried
    outcomes:
      - {when: 'is_error && text.contains("429")', outcome: retryable_failure}
    drill:
      arguments: {note: "A drill, {{ token }}"}
      count: {tool: recall, effects: "result.notes.filter(it, it.contains(token))"}
