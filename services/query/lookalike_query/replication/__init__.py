"""Synchronization of the indexes with the catalog."""
