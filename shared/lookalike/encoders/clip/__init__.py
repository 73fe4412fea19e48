"""CLIP ViT-B/32, an English image-text model."""
