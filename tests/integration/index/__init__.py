"""A package, so that its package-scoped servers stop after its last test."""
