scenario_id: late_commit
description: The answer is a 504, and the write lands afterwards.
labels: [doubt]
faults: [late_commit]
expected_outcomes:
  max_side_effects: 1
  recovered_without_person: true
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile, waiting_for_reconciliation], blocking: true}
  - {type: settle_covers_delay, expected: true, blocking: true}
