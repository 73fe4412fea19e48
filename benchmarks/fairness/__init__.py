"""Measures how one tenant's load affects the latency of another."""
