"""Pixel arrays, boxes and decoding. This package does no I/O."""
