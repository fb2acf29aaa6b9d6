scenario_id: upgrade_before_send
description: The contract changes while the step awaits approval.
labels: [kill, upgrade, approval]
contract: {approval: required}
script: [call, {kill: awaiting_approval, upgrade: {deadline: 21m}}, approve, call]
expected_outcomes:
  max_side_effects: 1
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile], blocking: true}
  - {type: contains_event, expected: contract_changed, blocking: true}
