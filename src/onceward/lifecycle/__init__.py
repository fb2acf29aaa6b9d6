"""The rules of a step's life, as functions that run inside a ledger transaction. Only this layer changes a step."""
