"""Finding out who holds a token, for both the MCP routes and the console."""
