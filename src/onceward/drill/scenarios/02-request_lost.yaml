scenario_id: request_lost
description: The connection drops, and the request never arrives.
labels: [doubt]
faults: [request_lost]
expected_outcomes:
  max_side_effects: 1
  recovered_without_person: true
grading_rules:
  - {type: contains_event, expected: reconciliation_started, blocking: true}
