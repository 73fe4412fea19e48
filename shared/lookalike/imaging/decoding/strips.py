"""Iteration over an image in horizontal bands.

A large PNG or HEIF image is decoded band by band, because its decoder cannot downscale.
"""

import zlib
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from PIL import Image, PngImagePlugin

from lookalike.imaging.boxes import PixelBounds
from lookalike.imaging.decoding.heif import iterate_heif_bands
from lookalike.imaging.decoding.png import iterate_chunks

MIN_STREAMED_PNG_PIXELS = 16_000_000
MIN_TILED_HEIF_PIXELS = 52_000_000
_SAMPLE_BYTES_BY_RAW_MODE = {"RGB": 1, "RGBA": 1, "LA": 1, "RGB;16B": 2, "RGBA;16B": 2}
"""The PNG layouts that Pillow would hold at four bytes a pixel."""
_SCAN_PIXELS = 250_000
_COMPRESSED_BLOCK_BYTES = 16_384  # Deflate can expand a block by a factor of 1000.


def iterate_strips(image: Image.Image, data: bytes, bounds: PixelBounds, row_count: int) -> Iterator[Image.Image]:
    """Yield the region `bounds` of `image` from top to bottom, in bands of `row_count` rows."""
    left, top, right, bottom = bounds
    edges = [*range(top, bottom, row_count), bottom]
    if (
        isinstance(image, PngImagePlugin.PngImageFile)
        and image.width * image.height > MIN_STREAMED_PNG_PIXELS
        and image.tile
        and image.tile[0].args in _SAMPLE_BYTES_BY_RAW_MODE
        and not image.info.get("interlace")
    ):
        for start, band in _iterate_png_bands(image, data, [*range(0, top, row_count), *edges]):
            if start >= top:
                yield band.crop((left, 0, right, band.height))
    elif (
        image.format == "HEIF"
        and image.mode == "RGB"
        and image.info["primary"]
        and image.width * image.height > MIN_TILED_HEIF_PIXELS
    ):
        yield from iterate_heif_bands(data, left, right, edges)
    else:
        yield from (image.crop((left, start, right, end)) for start, end in pairwise(edges))


def iterate_all_bands(image: Image.Image, data: bytes) -> Iterator[Image.Image]:
    """Yield the full image in bands of about `_SCAN_PIXELS` pixels, for statistics."""
    return iterate_strips(image, data, (0, 0, *image.size), max(1, _SCAN_PIXELS // image.width))


def _iterate_png_bands(
    image: PngImagePlugin.PngImageFile, data: bytes, edges: list[int]
) -> Iterator[tuple[int, Image.Image]]:
    """Yield the top row index and the pixels of each band between consecutive `edges`.

    A PNG row is filtered against the row above, so each band is decoded below the last row of the previous band.
    """
    sample_bytes = _SAMPLE_BYTES_BY_RAW_MODE[str(image.tile[0].args)]
    samples_per_row = image.width * len(image.getbands())
    blocks, buffer, previous_row = _decompress_pixel_data(data), bytearray(), bytes(samples_per_row)
    for start, end in pairwise(edges):
        byte_count = (end - start) * (1 + samples_per_row * sample_bytes)
        while len(buffer) < byte_count:
            if (block := next(blocks, None)) is None:
                raise OSError("its pixel data ends early")
            buffer += block
        scanlines = np.frombuffer(buffer[:byte_count], np.uint8).reshape(end - start, -1)
        del buffer[:byte_count]
        # A row starts with its filter type. Filters work byte by byte, so low bytes can be dropped first.
        filtered = b"\0" + previous_row + np.hstack([scanlines[:, :1], scanlines[:, 1::sample_bytes]]).tobytes()
        band = Image.frombytes(
            image.mode, (image.width, end - start + 1), zlib.compress(filtered, 0), "zip", image.mode
        )
        band.info = image.info
        previous_row = band.crop((0, band.height - 1, band.width, band.height)).tobytes()
        yield start, band.crop((0, 1, band.width, band.height))


def _decompress_pixel_data(png: bytes) -> Iterator[bytes]:
    """Yield the decompressed IDAT stream of `png` in blocks of bounded size."""
    decompressor = zlib.decompressobj()
    for chunk_type, start, end in iterate_chunks(png):
        if chunk_type == b"IDAT":
            yield from (
                decompressor.decompress(png[offset : min(offset + _COMPRESSED_BLOCK_BYTES, end)])
                for offset in range(start, end, _COMPRESSED_BLOCK_BYTES)
            )
