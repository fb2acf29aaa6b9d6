"""JSON-RPC and MCP on the wire, shared by the side that faces clients and the side that faces servers."""
