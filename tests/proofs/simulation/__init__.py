"""The real runtime on a real ledger, in virtual time, among faults drawn from one seed.

Start at `episode.py`. An episode lets `agents.py` and `person.py` work through the proxies of `processes.py` on the
server of `downstream.py`, and writes all that they see into a `Record`. The package `checker` then judges that record.
"""
