"""Handling of a search task, from its example to a page of results."""
