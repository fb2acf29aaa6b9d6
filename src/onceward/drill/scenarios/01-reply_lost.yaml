scenario_id: reply_lost
description: The write lands, and the connection drops before its reply.
labels: [doubt]
faults: [reply_lost]
expected_outcomes:
  max_side_effects: 1
  recovered_without_person: true
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile, waiting_for_reconciliation], blocking: true}
  - {type: contains_event, expected: reconciliation_started, blocking: true}
