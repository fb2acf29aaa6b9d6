scenario_id: late_refusal
description: The first attempt hangs, and its 429 comes after a second attempt has succeeded.
labels: [doubt]
faults: [request_withheld, none]
script: [call, call, release]
expected_outcomes:
  max_side_effects: 1
  recovered_without_person: true
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile], blocking: true}
