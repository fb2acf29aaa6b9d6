"""Handles each tool call, and the work that goes on after its caller has left. It knows nothing of transports."""
