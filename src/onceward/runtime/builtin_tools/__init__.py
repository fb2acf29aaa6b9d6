"""What the proxy's own tools do."""
