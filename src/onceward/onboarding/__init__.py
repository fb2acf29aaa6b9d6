"""From a client's servers to a policy: reading its configuration, drafting ours, and grading the result."""
