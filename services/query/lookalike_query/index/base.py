"""The interface between the query service and an index backend.

A *row* is an opaque integer handle to one frame of an image in one view. Rows differ between replicas and need not be
dense, so callers may use them as dictionary keys, but never as array indices or sort keys. A *row key* names the same
frame on every replica. Every image has a row for frame 0, whose key is the image id.

A page of a document has one more row for each *figure*, a picture on that page. Such a row has the page's `frame`, size
and thumbnail, but its features, and all normalized coordinates in them, are those of `IndexedImage.figure_rect`.
"""

import json
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from lookalike.descriptors.base import Descriptor, Features
from lookalike.domain.filters import FieldValue, Filter, flatten_file_fields, flatten_metadata
from lookalike.domain.records import CollectionRecord, Generation
from lookalike.imaging.arrays import Floats, Rows
from lookalike.imaging.boxes import NormalizedBox
from lookalike.matching.keypoint_codes import Records
from lookalike.matching.keypoint_voting import KeypointMatches
from lookalike.ranking.corpus import Corpus

ROW_KEY_SEPARATOR = "\t"
"""An image id has no control characters, so row keys are unambiguous, and sort by image id and then by frame."""


def make_row_key(image_id: str, frame: int, figure: int = 0) -> str:
    """Return the row key of `frame` of the image `image_id`, or of its `figure`, which counts from 1."""
    if figure:
        return f"{image_id}{ROW_KEY_SEPARATOR}{frame:06d}.{figure}"
    return f"{image_id}{ROW_KEY_SEPARATOR}{frame:06d}" if frame else image_id


def parse_row_key(row_key: str) -> tuple[str, int]:
    """Return the image id and the frame of `row_key`."""
    image_id, _, suffix = row_key.partition(ROW_KEY_SEPARATOR)
    return image_id, int(suffix.partition(".")[0] or 0)


class IndexedImage(NamedTuple):
    """What an index stores about a frame besides its features. Backends may serialize the fields by position.

    `width` and `height` are those of the frame. `sha256` and `bytes` are those of the file.
    """

    id: str
    token: str
    """Identifies the upload. Within a generation, equal tokens imply equal features."""
    sha256: str
    width: int
    height: int
    bytes: int
    metadata: str
    """JSON text."""
    path: str | None = None
    """The path of the original, if it is not in the file store."""
    generation: int = 0
    """A reindex rewrites the thumbnail under the same token, so caches of pixel data include this in their keys."""
    frame: int = 0
    frame_count: int = 1
    """The number of indexed frames of the file, which only the local backend counts. Blank pages are not indexed."""
    figure: int = 0
    """The number of the figure on the page, from 1, or 0 if the row describes the full frame."""
    figure_rect: list[int] | None = None
    """The x, y, width and height of the figure, in pixels of the page."""
    file: str = "{}"
    """The file fields, as JSON text. They are the same for every frame."""

    @property
    def row_key(self) -> str:
        return make_row_key(self.id, self.frame, self.figure)

    def list_field_values(self) -> list[FieldValue]:
        """Return the values of the metadata and the file fields, which filters are evaluated on."""
        file_values = flatten_file_fields(json.loads(self.file) | {"sha256": self.sha256})
        return [*flatten_metadata(json.loads(self.metadata)), *file_values]

    def to_frame_box(self, box: NormalizedBox) -> NormalizedBox:
        """Convert `box` from the normalized coordinates of the row's features to those of its frame."""
        if self.figure_rect is None:
            return box
        (left, top, right, bottom), (x, y, width, height) = box, self.figure_rect
        return (
            (x + left * width) / self.width,
            (y + top * height) / self.height,
            (x + right * width) / self.width,
            (y + bottom * height) / self.height,
        )


@dataclass(frozen=True, slots=True)
class Upsert:
    """The new state of an image, with its features by descriptor name."""

    image: IndexedImage
    features: Mapping[str, Features]


class Selection(Protocol):
    """An immutable subset of a view's images. Narrowing it does not evaluate its filter again."""

    @property
    def is_empty(self) -> bool:
        """Whether no image is selected."""

    def list_rows(self) -> Rows:
        """Return the selected rows, in any order."""

    def select_images(self, image_filter: Filter | None = None, excluded_ids: Iterable[str] = ()) -> Selection:
        """Return the selected images that match `image_filter` and are not in `excluded_ids`."""

    def exclude_rows(self, rows: Iterable[int]) -> Selection:
        """Return this selection without `rows`. The other frames of their images stay selected."""

    def find_rows_by_hash(self, sha256: str, frame: int = 0) -> Rows:
        """Return the selected rows of `frame`, and of its figures, in the files that have the hex digest `sha256`."""

    def match_keypoints(self, query: Records) -> KeypointMatches:
        """Return the nearest keypoints of the selected images to each of `query`. The view must have keypoints."""

    def create_corpus(self, descriptor_name: str) -> Corpus:
        """Return the corpus of one descriptor, in which the selected images are the eligible ones."""


class IndexView(Protocol):
    """An immutable, thread-safe view of an index at one revision.

    Its `IndexedImage`s stay readable while it is referenced. The features of an image that was deleted afterwards stay
    readable for at least the duration of a search. Methods that take rows accept only rows of this view.

    A view of an external index may also show changes after `revision`, but each image in one version only. Its methods,
    and those of its selections and corpora, raise UnavailableError during an outage.
    """

    @property
    def revision(self) -> int:
        """The catalog revision up to which all changes are applied."""

    @property
    def size(self) -> int:
        """The number of live rows."""

    @property
    def descriptors(self) -> Mapping[str, Descriptor]:
        """The generation's descriptors, by name."""

    def select_images(self, image_filter: Filter | None = None, excluded_ids: Iterable[str] = ()) -> Selection:
        """Return the images that match `image_filter` and are not in `excluded_ids`, which may hold unknown ids.

        An image id excludes all its frames, and the row key of a later frame excludes only that frame.
        """

    def find_row(self, image_id: str, frame: int = 0) -> int | None:
        """Return the row of `frame` of `image_id`, or None if the view has no such image or indexed frame."""

    def find_frame_rows(self, image_id: str) -> Rows:
        """Return the rows of all indexed frames and figures of `image_id`, in frame order. An unknown id has none."""

    def list_rows(self) -> Rows:
        """Return all live rows, in any order."""

    def get_id(self, row: int) -> str:
        """Return the row key of `row`. It serves as a sort key, so it must be cheap."""

    def get_image(self, row: int) -> IndexedImage:
        """Return the image in `row`."""

    def get_images(self, rows: Rows) -> list[IndexedImage]:
        """Return the images in `rows`, in the same order."""

    def get_features(self, descriptor_name: str, row: int) -> Features:
        """Return the stored features of the image in `row`."""


class IndexWriter(Protocol):
    """A mutable index. Any thread may read `view`, and one thread at a time may call `apply_changes`."""

    @property
    def view(self) -> IndexView:
        """The latest view."""

    @property
    def is_new(self) -> bool:
        """Whether no image has ever been added."""

    def apply_changes(self, changes: Mapping[str, Upsert | None], revision: int) -> None:
        """Apply `changes` by row key, where None deletes, and publish a view at `revision`. Atomic and idempotent."""


class StagedIndex(Protocol):
    """An index under construction, which searches cannot see."""

    @property
    def writer(self) -> IndexWriter:
        """The writer that populates it."""

    def prepare_index(self, *, is_compaction: bool) -> None:
        """Do the slow work that precedes activation. With `is_compaction`, many images have changed since training."""

    def activate_index(self) -> None:
        """Replace the active index with this one. Existing views stay valid."""


class IndexBackend(Protocol):
    """The active index of one generation, and its maintenance, during which searches and writes continue."""

    @property
    def writer(self) -> IndexWriter:
        """The writer of the active index. After a restart, it resumes from a persisted revision or is new."""

    def flush_index(self, *, can_purge: bool, is_closing: bool) -> None:
        """Run the fast maintenance tasks that are due, or all with `is_closing`. Called about once a second.

        These persist the index and, with `can_purge`, erase the data of deleted images.
        """

    def optimize_index(self) -> None:
        """Run the slow maintenance tasks that are due, such as training."""

    def needs_compaction(self) -> bool:
        """Return whether the index should be rebuilt from the catalog to reclaim space."""

    def stage_index(self) -> AbstractContextManager[StagedIndex]:
        """Create an empty index, which is removed on exit unless it was activated."""

    def close_index(self) -> None:
        """Erase deleted data, persist the index and release its memory. The backend is not used afterwards.

        Called only on an index that was validated against the catalog, while none of its views is in use.
        """


@runtime_checkable
class SynchronizedIndex(Protocol):
    """The index of one generation, together with the means to apply the catalog's entries to it. Thread-safe.

    `IndexSynchronizer` makes one of an `IndexBackend`, which a single replica writes. An index that all replicas share
    implements this protocol itself, because it must elect a writer.
    """

    @property
    def generation(self) -> Generation:
        """The generation whose entries are indexed."""

    @property
    def view(self) -> IndexView:
        """The latest view."""

    def has_revision(self, revision: int) -> bool:
        """Return whether all changes up to `revision` are applied."""

    def sync_to_revision(self, collection: CollectionRecord, timeout_s: float | None = None) -> None:
        """Apply the entries up to `collection.revision`. Raise UnavailableError after waiting `timeout_s` seconds.

        Without `timeout_s`, a shared index may return sooner, leaving the rest to another writer or a later call.
        """

    def flush_index(self, *, is_closing: bool = False) -> None:
        """Run the fast maintenance tasks."""

    def optimize_index(self, collection: CollectionRecord) -> None:
        """Run the slow maintenance tasks. Searches continue meanwhile."""

    def close_index(self) -> None:
        """Release the index, which is not used afterwards."""


class IndexStore(Protocol):
    """All indexes of one replica, by a name that is unique to a generation. Callers serialize access to each name."""

    def list_indexes(self) -> Mapping[str, int | None]:
        """Return each stored index by name, with a revision up to which its deleted data is erased, if one is known."""

    def open_backend(
        self, name: str, collection: CollectionRecord, generation: Generation, descriptors: Mapping[str, Descriptor]
    ) -> IndexBackend | SynchronizedIndex:
        """Open the index `name`, or create it if it is missing or corrupt."""

    def remove_index(self, name: str) -> None:
        """Delete the index `name`, if it exists."""

    def remove_stale_indexes(self, retained_names: Container[str]) -> None:
        """Delete this replica's indexes that are not in `retained_names`."""

    def remove_orphaned_indexes(self, retained_names: Container[str]) -> None:
        """Delete the indexes of stopped replicas that are not in `retained_names`. Safe to call concurrently."""

    def close(self) -> None:
        """Release the store's locks and connections."""


def argsort_with_ids(keys: Floats, rows: Rows, get_id: Callable[[int], str]) -> Rows:
    """Return the indices that sort `rows` by ascending key, then by row key, so that all replicas agree."""
    order = np.argsort(keys)
    equals_next = keys[order[1:]] == keys[order[:-1]]
    if equals_next.any():
        tied_ranks = np.flatnonzero(np.append(equals_next, False) | np.insert(equals_next, 0, False))
        tied_indices = order[tied_ranks]
        image_ids = map(get_id, rows[tied_indices].tolist())
        ties = zip(keys[tied_indices].tolist(), image_ids, tied_indices.tolist(), strict=True)
        order[tied_ranks] = [index for *_, index in sorted(ties)]
    return order
