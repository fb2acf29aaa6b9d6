"""The web console. Its pages are rendered on the server, from the same queries and transactions as the commands."""
