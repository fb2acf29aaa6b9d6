"""Downstream servers: the connections to them, the catalog of their tools, and presets. It knows nothing of steps.

From the top down: a `ServerSet` holds the configured servers. A `Supervisor` keeps one of them running. Its
`Connection` matches replies to requests, and a transport carries the messages.
"""
