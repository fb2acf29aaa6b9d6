scenario_id: no_fault
description: One undisturbed write counts as one. Every drill begins with this.
labels: [control]
faults: []
expected_outcomes:
  max_side_effects: 1
grading_rules:
  - {type: answer_in, expected: [ok, replayed, reconciled], blocking: true}
  - {type: status_in, expected: [success, success_after_reconcile], blocking: true}
