"""The ledger: its drivers, its format and its queries."""
