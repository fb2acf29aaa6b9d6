scenario_id: partial_batch
description: Only a part of a batch lands, and the answer is a 502.
labels: [doubt]
faults: [partial_batch]
expected_outcomes:
  max_side_effects: 1
