"""The extract service: decodes each image and computes its thumbnail and features."""
