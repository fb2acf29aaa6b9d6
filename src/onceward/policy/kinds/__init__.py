"""Infer whether a call reads, sets, acts or creates. `infer.ToolKinds` is the entry point."""
