"""Measures the retrieval quality of a running server on a labeled dataset, for `lookalike evaluate`."""
