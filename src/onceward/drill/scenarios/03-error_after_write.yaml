scenario_id: error_after_write
description: The write lands, and the answer is a 502.
labels: [doubt]
faults: [error_after_write]
expected_outcomes:
  max_side_effects: 1
  recovered_without_person: true
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile, waiting_for_reconciliation], blocking: true}
