"""The side of the proxy that clients and operators reach: transports, authentication, MCP methods and the console."""
