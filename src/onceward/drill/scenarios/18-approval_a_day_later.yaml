scenario_id: approval_a_day_later
description: The proxy is killed while the step awaits approval, which comes a day later.
labels: [kill, approval]
contract: {approval: required}
script: [call, {kill: awaiting_approval, down_for: 24h}, approve, call]
expected_outcomes:
  max_side_effects: 1
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile], blocking: true}
  - {type: contains_event, expected: approval_granted, blocking: true}
