"""The `regions` descriptor."""
