"""The use cases of watches: defining them, committing their matches, and reviewing those."""
