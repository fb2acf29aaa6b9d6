"""An MCP proxy that makes writes happen once, or records and shows the doubt."""
