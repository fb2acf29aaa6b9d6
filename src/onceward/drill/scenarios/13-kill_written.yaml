scenario_id: kill_written
description: The proxy is killed after the write has landed, and the agent comes back with a new key.
labels: [kill]
script: [start, {kill: written}, call_with_new_key]
expected_outcomes:
  max_side_effects: 1
  recovered_without_person: true
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile, waiting_for_reconciliation], blocking: true}
