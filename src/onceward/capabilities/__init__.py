"""Downstream servers: connections, the tool catalog and presets. Knows nothing of steps."""
