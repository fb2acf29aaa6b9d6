"""Work that goes on with no caller waiting for it."""
