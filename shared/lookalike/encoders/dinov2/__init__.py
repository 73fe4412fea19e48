"""DINOv2-small, a self-supervised image model."""
