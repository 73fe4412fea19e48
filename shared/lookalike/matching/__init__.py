"""Verification that one image is a copy of another. This package does no I/O."""
