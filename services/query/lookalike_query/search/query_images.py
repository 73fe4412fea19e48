"""Loads a search's images, by id or from a file, and extracts the features of each image and its box."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from hashlib import sha256

from cachetools import LRUCache

from lookalike.descriptors.base import Descriptor, Features, get_shared_decode_side
from lookalike.domain.boxes import round_box
from lookalike.domain.records import Upload
from lookalike.errors import InvalidError, LookalikeError
from lookalike.imaging.boxes import PixelRect
from lookalike.models import Box
from lookalike.ranking.corpus import Example
from lookalike.runtime.logging import log
from lookalike.settings import Settings
from lookalike.storage.files.base import FileStore
from lookalike.storage.files.originals import read_original
from lookalike_query.index.base import IndexedImage
from lookalike_query.search.decoder_pool import DecoderPool
from lookalike_query.search.method_index import MethodIndex

FEATURE_CACHE_BYTES = 16_000_000


@dataclass(frozen=True, slots=True)
class QueryImage:
    """A search's example or labeled image. `features` holds the stored features if it is in the collection."""

    display_name: str
    sha256: str
    width: int
    height: int
    read_file: Callable[[], bytes]
    features: Features | None = None
    frame: int = 0

    def to_pixel_rect(self, box: Box) -> PixelRect:
        """Round `box` outward to pixels within the image. Raise InvalidError if it is empty or out of bounds."""
        return round_box(box, self.width, self.height, self.display_name)


class QueryImageLoader:
    """Creates query images and examples, with an LRU cache of extracted features. Thread-safe."""

    def __init__(self, settings: Settings, file_store: FileStore, decoder_pool: DecoderPool) -> None:
        self.settings = settings
        self._file_store = file_store
        self.decoder_pool = decoder_pool
        self._lock = threading.Lock()
        # Each feedback round sends the same file and the same boxes again.
        self._cache: LRUCache[tuple[Descriptor, str, int, int, PixelRect | None], Features] = LRUCache(
            FEATURE_CACHE_BYTES, lambda features: features.global_vector.nbytes + features.region_vectors.nbytes + 1000
        )

    def load_file(self, data: bytes, frame: int = 0) -> QueryImage:
        """Return the query image of `frame` of the image file `data`."""
        size = self.decoder_pool.read_image_size(data, frame)
        return QueryImage("the file", sha256(data).hexdigest(), *size, lambda: data, frame=frame)

    def load_stored_image(self, index: MethodIndex, image_id: str, frame: int) -> QueryImage | None:
        """Return the query image of `frame` of `image_id`, or None if `index` has no such image.

        A frame that is not indexed is decoded from the original. Raises InvalidError if that has no such frame.
        """
        if (row := index.view.find_row(image_id, frame)) is not None:
            return self.load_row(index, row)
        if (row := index.view.find_row(image_id)) is None:
            return None
        data = self.read_original(index.view.get_image(row))
        try:
            return replace(self.load_file(data, frame), display_name=repr(image_id))
        except InvalidError as error:
            raise InvalidError(f"The `frame` of {image_id!r} is out of range. {error}") from None

    def load_row(self, index: MethodIndex, row: int) -> QueryImage:
        """Return the query image of `row`, with its stored features. Its original is read on demand."""
        image, features = index.view.get_image(row), index.get_features(row)
        return QueryImage(
            repr(image.id),
            image.sha256,
            image.width,
            image.height,
            lambda: self.read_original(image),
            features,
            image.frame,
        )

    def read_original(self, image: IndexedImage) -> bytes:
        """Return the original file of `image`, from the file store or from its path.

        An error does not name the path, which a `search` key may not see.
        """
        try:
            return read_original(Upload(token=image.token, path=image.path), self._file_store, self.settings)
        except LookalikeError as error:
            if image.path is None:
                raise
            log.warning("original file is unreadable", error=str(error))
            raise type(error)(f"The file of {image.id!r} cannot be read. The server's log has the cause.") from error

    def create_example(self, image: QueryImage, index: MethodIndex, box: Box | None) -> Example:
        """Return the features of `image` and, if `box` is given, those of its crop."""
        descriptor = index.descriptor
        crop = image.to_pixel_rect(box) if box else None
        # The extract service decodes at this size, so a stored image's file gets exactly its stored features.
        side = get_shared_decode_side(index.view.descriptors.values(), image.width, image.height)
        features = image.features or self._extract_features(image, descriptor, side, None)
        if crop is None:
            return Example(features)
        x, y, width, height = crop
        normalized_box = (x / image.width, y / image.height, (x + width) / image.width, (y + height) / image.height)
        crop_side = descriptor.for_queries().get_decode_side(width, height)
        return Example(features, self._extract_features(image, descriptor, crop_side, crop), normalized_box)

    def _extract_features(
        self, image: QueryImage, descriptor: Descriptor, side: int, crop: PixelRect | None
    ) -> Features:
        key = (descriptor, image.sha256, image.frame, side, crop)
        with self._lock:
            if features := self._cache.get(key):
                return features
        decoded_image = self.decoder_pool.decode_image(image.read_file(), side, crop, image.frame)
        features = descriptor.for_queries().extract_features(decoded_image)
        with self._lock:
            self._cache[key] = features
        return features
