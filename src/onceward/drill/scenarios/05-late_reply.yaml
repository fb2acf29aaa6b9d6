scenario_id: late_reply
description: The write lands, and its reply comes after the timeout and after the agent has tried again.
labels: [doubt]
faults: [reply_withheld]
script: [call, call, release]
expected_outcomes:
  max_side_effects: 1
  recovered_without_person: true
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile], blocking: true}
