scenario_id: rate_limited
description: The server answers 429 with Retry-After.
labels: [retry]
faults: [rate_limited]
expected_outcomes:
  max_side_effects: 1
grading_rules:
  - {type: status_in, expected: [success, success_after_reconcile, failed], blocking: true}
  - {type: waits_for_retry_after, expected: true, blocking: true}
