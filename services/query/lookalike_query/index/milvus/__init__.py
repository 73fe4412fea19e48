"""The index in a Milvus server. Milvus selects candidates, and the catalog verifies them and supplies their data."""
