"""Runs the databases and services on one machine, without Docker or root privileges."""
