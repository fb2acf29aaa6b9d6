servers:
  oncall: {command: "${PYTHON:-python}", args: [server.py]}

runs:                                     # gives the agent onceward_begin_run, which knows an alert that comes again
  max_writes: 10

tools:
  escalate:
    identity: [incident, team]            # a team is woken once for an incident, whatever the summary says
    external_id: result.id
    rate_limit: {per_tenant_per_minute: 5}
    reconcile:
      settle: 3s
      lookups:
        - tool: history
          matches: result.pages.filter(it, it.incident == args.incident && it.team == args.team)
          unique: true                    # a page carries no key, and any page for this pair will do
    rollback: {strategy: none, point_of_no_return: someone is woken}
    drill:
      arguments: {incident: "{{ token }}", team: drill, summary: A drill}
      count: {tool: history, effects: "result.pages.filter(it, it.incident == token)"}

  post_update:
    risk: high
    retry: {max_attempts: 1}
    rate_limit: {per_tenant_per_hour: 6}
    rollback:
      strategy: manual_only
      point_of_no_return: subscribers are mailed
      owner: incident-commander
      reconcile_on_unknown: true          # with no lookup, a person settles a doubt; the agent may not
