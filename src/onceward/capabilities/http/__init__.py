"""The link to a server at a URL."""
