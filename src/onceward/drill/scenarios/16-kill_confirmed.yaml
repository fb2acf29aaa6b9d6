scenario_id: kill_confirmed
description: The proxy is killed with the result on disk, and the agent never hears of it.
labels: [kill]
script: [start, {kill: confirmed}, call]
expected_outcomes:
  max_side_effects: 1
grading_rules:
  - {type: answer_in, expected: [replayed, reconciled], blocking: true}
  - {type: max_tool_calls, expected: 1, blocking: true}
