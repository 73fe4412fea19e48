"""Read-only listing and reading of the directory or S3 prefix of a source."""
