scenario_id: same_key_twice
description: One key is sent twice at once, and again after the answer.
labels: [keys]
script: [start, call, call]
expected_outcomes:
  max_side_effects: 1
grading_rules:
  - {type: answer_in, expected: [replayed, reconciled], blocking: true}
  - {type: max_tool_calls, expected: 1, blocking: true}
