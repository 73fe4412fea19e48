"""The local index backend: memory-mapped arrays and FAISS codes."""
