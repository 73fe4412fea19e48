"""Relevance feedback: learning a concept from labels, and ranking by it."""
