"""Serving MCP over HTTP: Streamable HTTP, the older HTTP+SSE transport, and the routes for operating the proxy."""
