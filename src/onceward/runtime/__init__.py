"""One step's life, from a call to its answer. Knows nothing of transports."""
