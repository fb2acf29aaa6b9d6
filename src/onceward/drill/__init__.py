"""`onceward drill` and `onceward demo`: making things go wrong on purpose, and counting what the servers then hold.

The `runner` plays each `scenario` against each write tool, and each such pairing is a `trial`. In a trial an `agent`
calls a `proxy_process`, whose requests reach the real servers through `faults`. `samples` makes the write's arguments
and counts its effects, `grading` gives the verdict, and `reports` shows the results.
"""
