"""Benchmarks searches in a collection of a million images."""
