"""Array types, and the conversion, resizing and normalization of arrays."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

type Pixels = NDArray[np.uint8]
type Floats = NDArray[np.float32]
type Rows = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class DecodedImage:
    """Upright, opaque sRGB `pixels` of shape (rows, columns, 3). `width` × `height` is the size before downscaling."""

    pixels: Pixels
    width: int
    height: int


def to_float32(values: NDArray[np.float16]) -> Floats:
    """Convert `values` to float32 with OpenCV, which is ten times as fast as NumPy. Every search depends on this."""
    if values.size <= 4:  # OpenCV would take these for a scalar.
        return values.astype(np.float32)
    converted = cv2.multiply(values.reshape(1, -1), 1.0, dtype=cv2.CV_32F)
    return np.asarray(converted, np.float32).reshape(values.shape)


def resize_image(pixels: Pixels, width: int, height: int) -> Pixels:
    """Resize `pixels` by area averaging along a shrinking axis, and bilinear interpolation along a growing one."""
    source_height, source_width = pixels.shape[:2]
    if width < source_width or height < source_height:
        reduced_size = min(width, source_width), min(height, source_height)
        pixels = np.asarray(cv2.resize(pixels, reduced_size, interpolation=cv2.INTER_AREA), np.uint8)
    if width > source_width or height > source_height:
        pixels = np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR), np.uint8)
    return pixels


def l2_normalize(vectors: NDArray[Any]) -> Floats:
    """Return `vectors` with each row scaled to unit length, bit-identically in any batch. Zero rows stay zero."""
    normalized = to_float32(vectors) if vectors.dtype == np.float16 else vectors.astype(np.float32)
    normalize_in_place(normalized)
    return normalized


def normalize_in_place(vectors: Floats, length: float = 1) -> None:
    """Scale each row of `vectors`, other than zero rows, to `length`."""
    vectors /= np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-12)[..., None] / length
