"""Logging, metrics, periodic tasks and serialization, for every service process."""
