"""Verifies stored images as copies, loading their pixels on demand and caching their local features."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import cv2
import numpy as np
from cachetools import LRUCache

from lookalike.domain.records import get_thumbnail_name
from lookalike.errors import ForbiddenError, InvalidError, NotFoundError, TooLargeError, UnreadableError
from lookalike.imaging.arrays import Pixels
from lookalike.imaging.boxes import FULL_IMAGE_BOX, NormalizedBox, PixelRect
from lookalike.matching.homography import UNIT_SQUARE, Matrix, make_rect_transform
from lookalike.matching.verification import (
    NO_KEYPOINTS_CONFIG,
    QUERY_IMAGE_CONFIG,
    STORED_IMAGE_CONFIG,
    CopyMatch,
    DetectorConfig,
    LocalFeatures,
    extract_local_features,
    map_to_full_image,
    verify_copy,
)
from lookalike.storage.files.base import FileStore
from lookalike_query.index.base import IndexedImage
from lookalike_query.search.query_images import QueryImageLoader

type CacheKey = tuple[str, int, int, str, int, int, PixelRect | None, DetectorConfig]

WINDOW_DECODE_SIDE = 360
CACHE_ENTRY_BYTES = 1500
"""The size of the Python objects of a cache entry."""

UNAVAILABLE_IMAGE_ERRORS = (
    FileNotFoundError,
    NotFoundError,
    ForbiddenError,
    TooLargeError,
    UnreadableError,
    InvalidError,
)
"""What reading an image raises if it has just been deleted, or if it is read in place and has been moved or changed."""


class Candidate(NamedTuple):
    """An image to verify or, at high detail, a `window` of it. Without keypoints, only a full copy can match."""

    row: int
    window: NormalizedBox | None = None
    needs_keypoints: bool = True


@dataclass(frozen=True, slots=True)
class VerificationInput:
    """One of the two images of a verification. Its pixels are loaded only if they are needed."""

    features: LocalFeatures
    load_pixels: Callable[[], Pixels]
    crop_transform: Matrix | None = None
    """From the normalized coordinates of the pixels to those of the frame, if the pixels are a crop of it."""


class CopyVerifier:
    """Verifies candidates, with an LRU cache of `cache_mb` megabytes of local features. Thread-safe.

    An unavailable image is no copy, unless `is_strict`, in which case its error is raised.
    """

    def __init__(
        self, file_store: FileStore, image_loader: QueryImageLoader, cache_mb: float, *, is_strict: bool = False
    ) -> None:
        self._ignored_errors = () if is_strict else UNAVAILABLE_IMAGE_ERRORS
        self._file_store = file_store
        self.image_loader = image_loader
        self._lock = threading.Lock()
        self._cache: LRUCache[CacheKey, LocalFeatures] = LRUCache(
            cache_mb * 1e6, lambda features: features.nbytes + CACHE_ENTRY_BYTES
        )

    def load_input(
        self, image: IndexedImage, window: NormalizedBox | None = None, config: DetectorConfig = STORED_IMAGE_CONFIG
    ) -> VerificationInput:
        """Return the input for the thumbnail of `image`, or for its figure or `window`, cropped from its original.

        This and the input's `load_pixels` may raise one of `UNAVAILABLE_IMAGE_ERRORS`.
        """
        is_cropped = window is not None or image.figure_rect is not None
        crop = _to_pixel_rect(image.to_frame_box(window or FULL_IMAGE_BOX), image) if is_cropped else None
        load_pixels = cache(partial(self._load_pixels, image, crop))
        # A reindex rewrites the thumbnail, and may change the hash and the size, under the same token.
        key = (image.token, image.frame, image.generation, image.sha256, image.width, image.height, crop, config)
        with self._lock:
            features = self._cache.get(key)
        if features is None:
            features = extract_local_features(load_pixels(), config)
            if self._cache.getsizeof(features) <= self._cache.maxsize:
                with self._lock:
                    self._cache[key] = features
        return VerificationInput(features, load_pixels, crop and make_crop_transform((image.width, image.height), crop))

    def verify_candidate(
        self, example: VerificationInput, image: IndexedImage, candidate: Candidate
    ) -> CopyMatch | None:
        """Return the match of `example` with `image`, or None if it is no copy.

        Only the candidate's window or the image's figure is compared, but the match relates the full frames.
        """
        config = STORED_IMAGE_CONFIG if candidate.needs_keypoints else NO_KEYPOINTS_CONFIG
        try:
            image_input = self.load_input(image, candidate.window, config)
            match = verify_copy(example.features, image_input.features, example.load_pixels, image_input.load_pixels)
        except self._ignored_errors:
            return None
        if match and image_input.crop_transform is not None:
            match = map_to_full_image(match, image_input.crop_transform, is_figure=candidate.window is None)
        if match and example.crop_transform is not None:
            match = map_to_full_image(match.swap_images(), example.crop_transform, is_figure=True)
            return match and match.swap_images()
        return match

    def verify_stored_pair(self, example: IndexedImage, image: IndexedImage, candidate: Candidate) -> CopyMatch | None:
        """Like `verify_candidate`, for an `example` that is stored too."""
        config = QUERY_IMAGE_CONFIG if candidate.needs_keypoints else NO_KEYPOINTS_CONFIG
        try:
            return self.verify_candidate(self.load_input(example, config=config), image, candidate)
        except self._ignored_errors:
            return None

    def _load_pixels(self, image: IndexedImage, crop: PixelRect | None) -> Pixels:
        if crop:
            original = self.image_loader.read_original(image)
            return self.image_loader.decoder_pool.decode_image(original, WINDOW_DECODE_SIDE, crop, image.frame).pixels
        thumbnail = np.frombuffer(self._file_store.read(get_thumbnail_name(image.token, image.frame)), np.uint8)
        return np.asarray(cv2.imdecode(thumbnail, cv2.IMREAD_COLOR_RGB), np.uint8)


def make_crop_transform(image_size: tuple[int, int], crop: PixelRect) -> Matrix:
    """Return the 3 × 3 matrix from the normalized coordinates of `crop` to those of its image."""
    return np.asarray(make_rect_transform(image_size, 0, 0, 1, 1) @ make_rect_transform(UNIT_SQUARE, *crop))


def _to_pixel_rect(box: NormalizedBox, image: IndexedImage) -> PixelRect:
    """Round `box` outward to pixels of `image`."""
    left, top, right, bottom = box
    x, y = math.floor(left * image.width), math.floor(top * image.height)
    return x, y, math.ceil(right * image.width) - x, math.ceil(bottom * image.height) - y
