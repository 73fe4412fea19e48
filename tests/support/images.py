"""Small synthetic images that are fast to generate and to index."""

import io

import numpy as np
from PIL import Image

FAST_OPTIONS = {"descriptors": ["wavelet"]}
"""The options of a collection that needs no model."""


def create_image(seed, format="PNG"):
    """Return a 64 x 48 image file in the Pillow `format`, with pixels determined by `seed`."""
    pixels = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(pixels).resize((64, 48), Image.Resampling.BICUBIC).save(file := io.BytesIO(), format)
    return file.getvalue()
