"""The rows of one view, which are read from the catalog on demand."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched

from cachetools import LRUCache

from lookalike.descriptors.base import Features
from lookalike.errors import UnavailableError
from lookalike.storage.catalog import Catalog
from lookalike.storage.repositories.entries import Entry
from lookalike_query.index.base import IndexedImage, Upsert
from lookalike_query.index.milvus.entities import RowAddress
from lookalike_query.replication.frame_rows import create_upsert, iterate_frame_upserts

type RowFeatures = Mapping[str, Features]

LOAD_BATCH_SIZE = 100
MAX_CACHED_BYTES = 128_000_000
"""About 6,000 untiled images, where a search ranks 1,000 unless it asks for a later page."""


class CatalogRows:
    """Assigns a row to each address that exists, and keeps each image at the version first read. Thread-safe."""

    def __init__(self, catalog: Catalog, uid: str, generation: int) -> None:
        self._catalog, self._uid, self._generation = catalog, uid, generation
        self._lock = threading.RLock()
        self.images: list[IndexedImage] = []
        """By row."""
        self._row_by_address: dict[RowAddress, int | None] = {}
        self._multi_frame_ids: set[str] = set()
        self._features: LRUCache[int, RowFeatures] = LRUCache(MAX_CACHED_BYTES, _measure_features)
        self._is_complete = False

    def find_rows(self, addresses: Sequence[RowAddress], *, with_features: bool = True) -> list[int | None]:
        """Return the row of each of `addresses`, or None where the catalog has none.

        With `with_features`, the features are read at the same time, so that a later deletion does not affect them.
        """
        with self._lock:
            if not self._is_complete:
                self._load_files({address.image_id for address in addresses}, with_features=with_features)
                for upsert in self._read_frames(set(addresses) - self._row_by_address.keys()):
                    self._add_row(upsert)
            return [self._row_by_address.get(address) for address in addresses]

    def find_frame_rows(self, image_id: str) -> list[int]:
        """Return the rows of all frames and figures of `image_id`, in order."""
        with self._lock:
            if (first_row := self.find_rows([RowAddress(image_id)])[0]) is None:
                return []
            if image_id not in self._multi_frame_ids:
                return [first_row]
            image = self.images[first_row]
            frames = self._catalog.frames.iterate_frames(image.token, self._generation)
            upserts = (upsert for frame in frames for upsert in iterate_frame_upserts(image, frame))
            return [first_row, *map(self._add_row, upserts)]

    def list_all_rows(self) -> range:
        """Read every image, and return all rows. Images that are added afterwards get no row."""
        with self._lock:
            if not self._is_complete:
                for entry in self._catalog.entries.iterate_since(self._uid, self._generation, 0):
                    self._add_file(entry)
                    self.find_frame_rows(entry.id)
                self._is_complete = True
            return range(len(self.images))

    def get_features(self, rows: Sequence[int]) -> list[RowFeatures]:
        """Return the features of `rows`. Raise UnavailableError if uncached ones have been deleted."""
        with self._lock:
            features = {row: self._features[row] for row in rows if row in self._features}
            for missing_rows in batched(set(rows) - features.keys(), LOAD_BATCH_SIZE, strict=False):
                for upsert in self._read_rows([RowAddress.from_image(self.images[row]) for row in missing_rows]):
                    row = self._row_by_address.get(RowAddress.from_image(upsert.image))
                    if row is not None and self.images[row].token == upsert.image.token:
                        features[row] = self._features[row] = upsert.features
        if not features.keys() >= set(rows):
            raise UnavailableError("An image was deleted or replaced while it was being read. Try again.")
        return [features[row] for row in rows]

    def _load_files(self, image_ids: Iterable[str], *, with_features: bool) -> None:
        """Add frame 0 of each of `image_ids` that has not been looked up."""
        if new_ids := [image_id for image_id in image_ids if RowAddress(image_id) not in self._row_by_address]:
            entries = self._catalog.entries
            for entry in entries.iterate_entries(self._uid, self._generation, new_ids, with_features=with_features):
                self._add_file(entry)
            for image_id in new_ids:
                self._row_by_address.setdefault(RowAddress(image_id), None)

    def _add_file(self, entry: Entry) -> None:
        if RowAddress(entry.id) not in self._row_by_address and (upsert := create_upsert(entry, self._generation)):
            self._add_row(upsert)
            if entry.upload and entry.upload.frame_count:
                self._multi_frame_ids.add(entry.id)

    def _add_row(self, upsert: Upsert) -> int:
        address = RowAddress.from_image(upsert.image)
        if (row := self._row_by_address.get(address)) is None:
            row = self._row_by_address[address] = len(self.images)
            self.images.append(upsert.image)
        if upsert.features:
            self._features[row] = upsert.features
        return row

    def _read_rows(self, addresses: Sequence[RowAddress]) -> Iterator[Upsert]:
        """Yield the stored data of at least the existing rows among `addresses`."""
        file_ids = [address.image_id for address in addresses if not (address.frame or address.figure)]
        for entry in self._catalog.entries.iterate_entries(self._uid, self._generation, file_ids):
            if upsert := create_upsert(entry, self._generation):
                yield upsert
        yield from self._read_frames(address for address in addresses if address.frame or address.figure)

    def _read_frames(self, addresses: Iterable[RowAddress]) -> Iterator[Upsert]:
        """Yield every part of the frames of `addresses`, whose files must have been looked up."""
        image_by_token, frames = {}, set()
        for address in addresses:
            if (row := self._row_by_address[RowAddress(address.image_id)]) is not None:
                image_by_token[self.images[row].token] = self.images[row]
                frames.add((self.images[row].token, address.frame))
        if frames:
            for token, frame in self._catalog.frames.iterate_selected_frames(frames, self._generation):
                yield from iterate_frame_upserts(image_by_token[token], frame)


def _measure_features(features: RowFeatures) -> int:
    return sum(item.global_vector.nbytes + item.region_vectors.nbytes + item.boxes.nbytes for item in features.values())
