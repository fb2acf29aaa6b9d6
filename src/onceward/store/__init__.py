"""The ledger: its drivers, and every transaction as a function that any driver can run."""
