"""The rules of a step's life. Only this layer changes a step, and it holds no SQL.

Each public function takes a `Tx` and runs inside one ledger transaction. In the order in which a step meets them:

admission       Finds the step that a call repeats, with the help of `history`, or creates a new one.
approvals       Asks a person, and records the decision.
budgets         Spends rates, slots and a run's budget.
dispatch        Commits an attempt, which is the last thing before a send.
attempts        Records what became of an attempt.
reconciliation  Records what lookups found out about a doubt.
resolution      Records a person's or an agent's decision on a doubt.
waiters         Records who waits for a step and what they were told.
compensation    Undoes a step.
recovery        Claims due work, and takes over from dead processes.

They all change a step through `change.StepChange`, and share the moves in `transitions`.
"""
