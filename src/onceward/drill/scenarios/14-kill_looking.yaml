scenario_id: kill_looking
description: The reply is lost, and the proxy is killed while it looks the write up.
labels: [kill]
faults: [reply_lost]
script: [start, {kill: looking}]
expected_outcomes:
  max_side_effects: 1
  recovered_without_person: true
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile, waiting_for_reconciliation], blocking: true}
