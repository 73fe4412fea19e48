"""The search index of one generation of one collection: its interface in `base`, and one package per backend."""
