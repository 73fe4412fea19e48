"""The ingest service: fetches URLs, unpacks archives, consumes the inbox stream and delivers webhook events."""
