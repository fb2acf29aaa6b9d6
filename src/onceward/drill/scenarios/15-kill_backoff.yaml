scenario_id: kill_backoff
description: The proxy is killed while it waits to try again after a 429.
labels: [kill]
faults: [rate_limited]
script: [start, {kill: backoff}]
expected_outcomes:
  max_side_effects: 1
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile], blocking: true}
