"""Use cases that change a collection, shared by the gateway, ingest and extract."""
