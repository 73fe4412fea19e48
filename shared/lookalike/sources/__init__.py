"""Discovery of input files in directories and archives, shared by the client and the server."""
