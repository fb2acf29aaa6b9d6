"""The path of a write, from its call to its answer.

1. `prepare` works out what the call is and exactly what would be sent.
2. `admit` has the ledger find the step that the call repeats, or make a new one.
3. `sender` commits an attempt to the ledger, and starts it.
4. `attempt` makes the one request to the downstream, and records how it ended.
5. `wait` stays with the caller until there is something to answer.

Sending and waiting are separate tasks, so a send can outlive its caller, and a retry can wait for the same send.
"""
