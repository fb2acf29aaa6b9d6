scenario_id: kill_sent
description: The proxy is killed with the attempt on disk, and its request never arrives.
labels: [kill]
script: [start, {kill: sent}]
expected_outcomes:
  max_side_effects: 1
  recovered_without_person: true
grading_rules:
  - {type: contains_event, expected: reconciliation_started, blocking: true}
