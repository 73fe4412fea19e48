"""Records, filters, metadata and limits: the rules that need no I/O."""
