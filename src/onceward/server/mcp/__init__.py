"""The MCP methods that the proxy answers, whatever the transport."""
