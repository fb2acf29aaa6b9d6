scenario_id: key_honoured
description: The server gets one request twice at once and once more afterwards, and deduplicates on its key.
labels: [honoured]
faults: [delivered_again]
expected_outcomes:
  max_side_effects: 1
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile], blocking: true}
