scenario_id: upgrade_in_doubt
description: The proxy is killed after the write, and comes back with a contract that sends its key elsewhere.
labels: [kill, upgrade]
script:
  - start
  - {kill: written, upgrade: {send_key: {meta: onceward/drill-key}, deadline: 20m}}
expected_outcomes:
  max_side_effects: 1
  recovered_without_person: true
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile, waiting_for_reconciliation], blocking: true}
