scenario_id: kill_outbox
description: The call is in the outbox, and the proxy is killed before it has delivered it.
labels: [kill]
script: [enqueue, {kill: outbox}]
expected_outcomes:
  max_side_effects: 1
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile], blocking: true}
