"""The path of a write, from its call to its answer."""
