"""The `copies` method: candidate selection from the index, then geometric and photometric verification."""
