servers:
  payments: {command: "${PYTHON:-python}", args: [server.py]}

tools:
  refund:
    identity: [order]                     # one refund an order, however the agent words or keys it
    approval:
      when: args.amount > 100             # a person sees exactly what will be sent, and decides once
      expires: 48h
    send_key: {argument: reference}
    external_id: result.id
    rate_limit: {per_principal_per_hour: 30}
    reconcile:
      settle: 3s
      on_absent: ask                      # money is never sent a second time without a person
      lookups:
        - tool: list_refunds
          arguments: {order: "{{ args.order }}"}
          matches: result.refunds.filter(it, it.reference == key)
    rollback:
      strategy: compensate
      tool: cancel_refund
      arguments: {id: "{{ external_id }}"}
      requires_human_review: true         # the agent may ask for an undo, and a person must agree
      point_of_no_return: the money is paid out
      past_when: result.status == "paid"
      window: 8h
      owner: finance-ops
    drill:
      arguments: {order: "{{ token }}", amount: 500}
      count: {tool: list_refunds, arguments: {order: "{{ token }}"}, effects: result.refunds}

  cancel_refund:
    idempotent: true
    roles: [finance]                      # hidden from the agent; an undo still reaches it
