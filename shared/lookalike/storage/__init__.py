"""The catalog and the file store: the only code that accesses MongoDB and S3."""
