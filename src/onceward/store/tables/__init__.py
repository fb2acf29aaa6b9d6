"""The queries on each of the ledger's tables."""
