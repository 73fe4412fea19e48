"""The file store, which holds originals, thumbnails and archives."""
