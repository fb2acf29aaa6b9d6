"""The MCP front: transports, who the caller is, and what is relayed."""
