"""Scans of sources: the comparison of a listing with its records, and the changes that follow from it."""
