"""The web console: server-rendered pages over the same queries and transactions as the commands."""
