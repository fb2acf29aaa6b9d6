"""The MCP methods that the proxy answers, whatever the transport.

MCP has two eras, and the proxy speaks both. In the handshake era (up to 2025-11-25) a client opens a session with
`initialize`, and the server may send requests of its own to the client. In the stateless era (from 2026-07-28) every
request carries its version and capabilities in `_meta`. A server that needs something from the client answers
`input_required`, and the client repeats its request with the input.
"""
