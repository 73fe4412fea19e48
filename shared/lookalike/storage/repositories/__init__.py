"""One repository for each kind of record in the catalog."""
