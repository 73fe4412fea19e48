"""SigLIP 2 Base, a multilingual image-text model."""
