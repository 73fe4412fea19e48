"""Conversion of image files to sRGB pixels."""
