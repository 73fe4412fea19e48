"""Reading a header must not copy the file."""

import io
import tracemalloc

import pytest
from PIL import Image

from lookalike.imaging.decoding.decoder import read_image_size


@pytest.mark.parametrize("image_format", ["TIFF", "BMP", "JPEG", "PNG", "GIF"])
def test_read_image_size_allocates_less_than_the_file(image_format):
    Image.new("RGB", (64, 48)).save(file := io.BytesIO(), image_format)
    read_image_size(data := file.getvalue() + bytes(20_000_000))
    tracemalloc.start()
    try:
        assert read_image_size(data) == (64, 48)
        assert tracemalloc.get_traced_memory()[1] < len(data) / 4
    finally:
        tracemalloc.stop()
