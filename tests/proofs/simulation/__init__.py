"""The real runtime on a real ledger, in virtual time, among faults drawn from one seed."""
