"""Reading of manifests: CSV, XLSX, JSON and XML product feeds."""
