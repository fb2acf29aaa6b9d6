"""The transport to a server at a URL."""
