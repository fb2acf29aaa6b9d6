"""The ways of reaching a downstream server."""
