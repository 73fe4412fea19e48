"""Applies changes to the append-only arrays of a local index, and publishes a view after each batch.

A new or replaced image appends a row and a record. A metadata change appends only a record. Deletion marks the row.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor, FeatureBatch
from lookalike_query.index.base import IndexedImage, Upsert
from lookalike_query.index.local.filter_index import build_field_arrays
from lookalike_query.index.local.ivfpq import IvfPqIndex
from lookalike_query.index.local.keypoint_index import KeypointIndex
from lookalike_query.index.local.mmap_arrays import Arrays, ArrayStore
from lookalike_query.index.local.vector_space import VectorSet, VectorSpace
from lookalike_query.index.local.view import (
    BOXES,
    DELETED,
    GLOBAL_VECTORS,
    REGION_VECTORS,
    IndexState,
    LocalView,
    RetainedRecords,
    VectorKind,
)
from lookalike_query.index.vector_sums import sum_fixed_point

MAX_DELETED_FRACTION = 0.25


class LocalIndex:
    """The `IndexWriter` of one build, whose files are in `directory`."""

    def __init__(self, directory: Path, descriptors: Mapping[str, Descriptor]) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.array_store = ArrayStore(directory)
        spaces: dict[tuple[str, VectorKind], VectorSpace] = {
            (name, kind): VectorSpace(f"{name}.{kind}", self.array_store)
            for name in descriptors
            for kind in (GLOBAL_VECTORS, REGION_VECTORS)
        }
        state = IndexState(descriptors, spaces, KeypointIndex(directory), [], {})
        self.view = LocalView(state, 0, {}, np.empty(0, np.int32), {})
        self._retained_records = self.view.retained_records

    @property
    def is_new(self) -> bool:
        return not self.view.row_count

    def retain_records(self, records: Mapping[int, bytes]) -> None:
        """Keep `records`, which are about to be erased from disk, in memory for as long as existing views are used."""
        node, self._retained_records = self._retained_records, RetainedRecords()
        node.records, node.next = records, self._retained_records

    def iterate_spaces(self) -> Iterator[tuple[VectorSpace, VectorSet]]:
        """Yield each vector space with its vectors in the latest view. A new index has none."""
        view = self.view
        if view.row_count:
            yield from ((space, view.get_vector_set(*key)) for key, space in view.state.spaces.items())

    def get_codes(self) -> dict[str, IvfPqIndex]:
        """Return the IVF-PQ index of each space that has one, by space name."""
        return {space.name: codes for space in self.view.state.spaces.values() if (codes := space.codes)}

    def needs_compaction(self) -> bool:
        """Return whether deleted rows or superseded records take enough space to justify a rebuild."""
        view = self.view
        return (
            view.row_count - view.size > MAX_DELETED_FRACTION * view.row_count
            or view.record_count - view.size > 4 * view.size + 1000
        )

    def apply_changes(self, changes: Mapping[str, Upsert | None], revision: int) -> None:
        view = self.view
        deleted_rows, patched_images, insertions = _classify_changes(view, changes)
        if not (deleted_rows or patched_images or insertions):
            self.view = replace(view, revision=revision, retained_records=self._retained_records)
            return

        images = [*patched_images.values(), *(upsert.image for upsert in insertions)]
        additions = {
            **_pack_byte_strings(view.arrays, "records", [msgpack.packb(image) for image in images]),
            **build_field_arrays(map(IndexedImage.list_field_values, images), view.record_count),
            **_pack_byte_strings(view.arrays, "ids", [f"{upsert.image.row_key}\n".encode() for upsert in insertions]),
        }
        sums = {}
        for name in view.descriptors:
            sums[name] = view.sums.get(name, np.zeros((), np.object_))
            if deleted_rows:
                sums[name] = sums[name] - sum_fixed_point(view.arrays[f"{name}.{GLOBAL_VECTORS}"][deleted_rows])
            if insertions:
                batch = FeatureBatch.from_features([upsert.features[name] for upsert in insertions])
                sums[name] = sums[name] + sum_fixed_point(batch.global_vectors)
                additions |= {
                    f"{name}.{GLOBAL_VECTORS}": batch.global_vectors,
                    f"{name}.{REGION_VECTORS}": batch.region_vectors,
                    f"{name}.{BOXES}": batch.boxes,
                    f"{name}.starts": _compute_offsets(view.arrays.get(f"{name}.starts"), np.diff(batch.starts)),
                }
        arrays = self.array_store.append_arrays(view.arrays, additions)

        new_records = np.arange(view.record_count, view.record_count + len(images), dtype=np.int32)
        record_by_row = np.concatenate([view.record_by_row, new_records[len(patched_images) :]])
        record_by_row[list(patched_images)] = new_records[: len(patched_images)]
        record_by_row[deleted_rows] = DELETED
        for upsert in insertions:
            view.state.append_row(upsert.image.row_key)
        self.view = LocalView(view.state, revision, arrays, record_by_row, sums, self._retained_records)


def _classify_changes(
    view: LocalView, changes: Mapping[str, Upsert | None]
) -> tuple[list[int], dict[int, IndexedImage], list[Upsert]]:
    """Return the rows to delete, the rows whose record alone changes, and the upserts that need a new row."""
    deleted_rows, patched_images, insertions = [], {}, []
    for row_key, upsert in changes.items():
        row = view.find_row(row_key)
        if row is not None and upsert and (stored_image := view.get_image(row)).token == upsert.image.token:
            if stored_image != upsert.image:
                patched_images[row] = upsert.image
            continue
        if row is not None:
            deleted_rows.append(row)
        if upsert:
            insertions.append(upsert)
    return deleted_rows, patched_images, insertions


def _compute_offsets(offsets: NDArray[Any] | None, sizes: Sequence[int] | NDArray[Any]) -> NDArray[np.int64]:
    """Return the values to append to `offsets` for items of `sizes`. A new offset array begins with 0."""
    ends = np.cumsum(sizes, dtype=np.int64)
    return np.concatenate([[0], ends]) if offsets is None else offsets[-1] + ends


def _pack_byte_strings(arrays: Arrays, name: str, byte_strings: Sequence[bytes]) -> Arrays:
    """Return the additions that append `byte_strings` to the array `name` and to its offset array."""
    offsets = _compute_offsets(arrays.get(f"{name}.starts"), list(map(len, byte_strings)))
    return {name: np.frombuffer(b"".join(byte_strings), np.uint8), f"{name}.starts": offsets}
