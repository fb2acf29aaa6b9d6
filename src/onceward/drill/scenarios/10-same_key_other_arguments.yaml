scenario_id: same_key_other_arguments
description: A key that has been used comes back with other arguments.
labels: [keys]
script: [call, call_with_other_arguments]
expected_outcomes:
  max_side_effects: 1
grading_rules:
  - {type: answer_in, expected: [key_conflict], blocking: true}
