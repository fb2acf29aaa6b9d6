"""Read-only views of the ledger for operators, shared by the commands and the console."""
