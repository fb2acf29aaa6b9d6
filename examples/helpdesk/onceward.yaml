# The helpdesk of `onceward demo`, with a contract for each of its writes.
#
#   onceward serve --config onceward.yaml                       # what a client runs
#   onceward drill --config onceward.yaml --server helpdesk     # prove it

servers:
  helpdesk:
    command: ${PYTHON:-python}
    args: [-m, onceward.drill.helpdesk, "${DATA:-.}/helpdesk.jsonl"]

tools:
  create_ticket:
    timeout: 30s                          # silence for this long starts a lookup, never a second send
    send_key: {argument: reference}       # the step's key travels here, and the model no longer sees this argument
    external_id: result.id
    rate_limit: {per_principal_per_minute: 20}
    approval: {when: 'has(args.severity) && args.severity == "sev1"'}
    reconcile:
      settle: 3s                          # the longest that a write can stay in flight; "not found" counts only after it
      lookups:
        - tool: find_tickets
          arguments: {reference: "{{ key }}"}
          matches: result.tickets
    rollback:                             # what `onceward undo` does
      strategy: compensate
      tool: close_ticket
      arguments: {id: "{{ external_id }}"}
    drill:                                # a sample write, and a count of its effects that does not use the key
      arguments: {title: "Drill {{ token }}"}
      count: {tool: find_tickets, arguments: {title: "{{ token }}"}, effects: result.tickets}

  import_tickets:
    send_key: {argument: reference}
    reconcile:
      settle: 3s
      lookups:
        - tool: find_tickets
          arguments: {reference: "{{ key }}"}
          matches: result.tickets
          expect: size(args.titles)       # fewer is a partial effect, which goes to a person
    rollback: {strategy: manual_only, owner: support-ops}
    drill:
      arguments: {titles: ["{{ token }} one", "{{ token }} two"]}
      expect: 2
      partial: {titles: ["{{ args.titles[0] }}"]}
      count: {tool: find_tickets, arguments: {title: "{{ token }}"}, effects: result.tickets}

  close_ticket:
    idempotent: true                      # closing twice is harmless, so a repeat simply runs

  email_customer:
    # A mail carries no key, so there is no lookup. After a lost reply a person decides, and nothing is sent again.
    rollback: {strategy: none, point_of_no_return: the mail is sent, reconcile_on_unknown: true}
    drill:
      arguments: {to: "{{ token }}@example.com", title: Drill}
      count: {tool: find_emails, arguments: {to: "{{ args.to }}"}, effects: result.emails}
