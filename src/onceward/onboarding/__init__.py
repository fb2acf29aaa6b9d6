"""What `onceward init` and `onceward check` do.

`init` reads the servers from an MCP client's configuration (`client_files`), translates their settings and leaves out
their secrets (`convert`), lists their tools (`survey`), and writes a first `onceward.yaml` (`draft`). `check` lists
the tools in the same way, and grades the contract of each write (`checklist`), with its lookups (`lookup_fit`).
Both show the kind of each tool (`tool_kinds`).
"""
