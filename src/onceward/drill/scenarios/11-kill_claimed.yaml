scenario_id: kill_claimed
description: The proxy is killed with the step on disk and no attempt begun.
labels: [kill]
script: [start, {kill: claimed}]
expected_outcomes:
  max_side_effects: 1
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile], blocking: true}
