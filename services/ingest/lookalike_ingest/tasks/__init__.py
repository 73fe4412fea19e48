"""The leased tasks of the ingest service."""
