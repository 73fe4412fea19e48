"""The Milvus implementations of `IndexView`, `Selection` and `Corpus`. A view holds only the rows that it has read."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor, FeatureBatch, Features
from lookalike.domain.file_fields import SHA256
from lookalike.domain.filters import AllOf, Filter, IdIn, parse_filter
from lookalike.errors import InvalidError
from lookalike.imaging.arrays import Floats, Rows
from lookalike.matching.keypoint_codes import Records
from lookalike.matching.keypoint_voting import KeypointMatches
from lookalike.storage.repositories.external_indexes import Build
from lookalike_query.index.base import ROW_KEY_SEPARATOR, IndexedImage, argsort_with_ids
from lookalike_query.index.milvus.entities import Entity, RowAddress, VectorKind, get_primary_space, make_space_name
from lookalike_query.index.milvus.filters import (
    Predicate,
    compile_filter,
    create_predicate,
    format_id_list,
    hash_text,
    join_expressions,
)
from lookalike_query.index.milvus.rows import LOAD_BATCH_SIZE, CatalogRows
from lookalike_query.index.milvus.spaces import MAX_LIMIT, MilvusSpace
from lookalike_query.index.vector_sums import compute_mean

type SpaceRequest = Callable[[MilvusSpace], list[Entity]]
type SpaceReader = Callable[[str, SpaceRequest], list[Entity]]
"""Runs a request on a named space, and returns its result only if the space had all its data."""

MIN_LIMIT = 16
REGIONS_PER_HIT = 4
"""The expected number of regions of one image among the nearest."""
MAX_LISTED_ROWS = 50_000
"""Bounds the memory of a search that lists a selection, as it does for a `group`."""
MAX_PUSHED_ROWS = 4096
"""A larger set of excluded rows is not sent to Milvus with each request, but applied to the results."""


@dataclass(frozen=True)
class MilvusView:
    """The `IndexView` of a complete `build`. It has no keypoints."""

    build: Build
    descriptors: Mapping[str, Descriptor]
    rows: CatalogRows
    read_space: SpaceReader

    @property
    def revision(self) -> int:
        return self.build.revision or 0

    @property
    def size(self) -> int:
        return self.build.row_count

    @cached_property
    def means(self) -> dict[str, Floats]:
        """The mean global vector of each descriptor."""
        sums = json.loads(self.build.vector_sums)
        return {name: compute_mean(np.array(sums.get(name, 0), np.object_), self.size) for name in self.descriptors}

    def select_images(self, image_filter: Filter | None = None, excluded_ids: Iterable[str] = ()) -> MilvusSelection:
        return MilvusSelection(self).select_images(image_filter, excluded_ids)

    def find_row(self, image_id: str, frame: int = 0) -> int | None:
        return self.rows.find_rows([RowAddress(image_id, frame)])[0]

    def find_frame_rows(self, image_id: str) -> Rows:
        return np.array(self.rows.find_frame_rows(image_id), np.int64)

    def list_rows(self) -> Rows:
        return np.array(self.rows.list_all_rows(), np.int64)

    def get_id(self, row: int) -> str:
        return self.rows.images[row].row_key

    def get_image(self, row: int) -> IndexedImage:
        return self.rows.images[row]

    def get_images(self, rows: Rows) -> list[IndexedImage]:
        return [self.rows.images[row] for row in rows.tolist()]

    def get_features(self, descriptor_name: str, row: int) -> Features:
        return self.rows.get_features([row])[0][descriptor_name]


@dataclass(frozen=True)
class MilvusSelection:
    """The `Selection` of the rows that match all `filters`, and are in no set of `excluded_ids` or `excluded_rows`."""

    view: MilvusView
    filters: tuple[Filter, ...] = ()
    excluded_ids: frozenset[str] = frozenset()
    """Image ids and row keys."""
    excluded_rows: tuple[frozenset[int], ...] = ()
    """Not merged, because the duplicates job narrows a selection with a large set once for each image."""

    @cached_property
    def is_empty(self) -> bool:
        return not any(self.iterate_rows(1))

    def list_rows(self) -> Rows:
        id_filter = next((node for node in self.filters if isinstance(node, IdIn)), None)
        if id_filter is None:
            return self._query_rows()
        image_ids = dict.fromkeys(id_filter.ids)
        self.view.rows.find_rows(list(map(RowAddress, image_ids)))
        rows = (row for image_id in image_ids for row in self.view.rows.find_frame_rows(image_id))
        return np.array(list(filter(self._contains_row, rows)), np.int64)

    def select_images(self, image_filter: Filter | None = None, excluded_ids: Iterable[str] = ()) -> MilvusSelection:
        filters = self.filters if image_filter is None else (*self.filters, image_filter)
        return replace(self, filters=filters, excluded_ids=self.excluded_ids.union(excluded_ids))

    def exclude_rows(self, rows: Iterable[int]) -> MilvusSelection:
        return replace(self, excluded_rows=(*self.excluded_rows, frozenset(rows)))

    def find_rows_by_hash(self, sha256: str, frame: int = 0) -> Rows:
        return self.select_images(parse_filter({SHA256: sha256}))._query_rows(f"frame == {frame:d}")

    def match_keypoints(self, query: Records) -> KeypointMatches:
        raise TypeError("A view of a Milvus index has no keypoints.")

    def create_corpus(self, descriptor_name: str) -> MilvusCorpus:
        return MilvusCorpus(self, descriptor_name)

    def iterate_rows(
        self, expected_count: int, condition: str = "", search: tuple[str, Floats] | None = None
    ) -> Iterator[list[int]]:
        """Yield all selected rows that satisfy the expression `condition`, in batches of distinct rows.

        With `search`, a space name and a vector, they come approximately nearest first. The first request is for
        `expected_count` entities, and each later one excludes the rows that were seen.
        """
        seen_hashes: set[int] = set()
        limit = min(max(expected_count, MIN_LIMIT), MAX_LIMIT)
        # A view without rows has no mean, so it must not find images that were added later.
        while self.view.size:
            exclusion = f"row_hash not in {list(seen_hashes)}" if seen_hashes else ""
            conditions = [*self._conditions, *filter(None, (condition, exclusion))]
            expression = join_expressions("and", conditions) if conditions else ""
            if search:
                request = partial(MilvusSpace.search_entities, vector=search[1], expression=expression, limit=limit)
                entities = self.view.read_space(search[0], request)
            else:
                request = partial(MilvusSpace.query_entities, expression=expression, limit=limit)
                entities = self.view.read_space(get_primary_space(self.view.descriptors), request)
            new_addresses = dict.fromkeys(map(RowAddress.from_entity, entities))
            for addresses in batched(new_addresses, min(LOAD_BATCH_SIZE, limit), strict=False):
                seen_hashes.update(address.row_hash for address in addresses)
                rows = self.view.rows.find_rows(addresses, with_features=search is not None)
                yield [row for row in rows if row is not None and self._contains_row(row)]
            if len(entities) == limit:
                limit = min(2 * limit, MAX_LIMIT)
            elif search:
                # A graph search may end before it has reached every entity, so a scalar query finds the remainder.
                search = None
            else:
                return

    def _query_rows(self, condition: str = "") -> Rows:
        """Return the selected rows that satisfy `condition`. Raise InvalidError above `MAX_LISTED_ROWS`."""
        rows: list[int] = []
        for batch_rows in self.iterate_rows(MAX_LIMIT, condition):
            rows += batch_rows
            if len(rows) > MAX_LISTED_ROWS:
                raise InvalidError(
                    f"More than {MAX_LISTED_ROWS:,} images or pages are in the `group`, or have the same file."
                )
        return np.array(rows, np.int64)

    @cached_property
    def _conditions(self) -> list[str]:
        """Expressions that all entities of the selected rows satisfy."""
        conditions = list(map(compile_filter, self.filters))
        if image_ids := [image_id for image_id in self.excluded_ids if ROW_KEY_SEPARATOR not in image_id]:
            conditions.append(f"image_id not in {format_id_list(image_ids)}")
        row_keys = [row_key for row_key in self.excluded_ids if ROW_KEY_SEPARATOR in row_key]
        row_keys += [
            self.view.get_id(row) for rows in self.excluded_rows if len(rows) <= MAX_PUSHED_ROWS for row in rows
        ]
        if row_keys:
            conditions.append(f"row_hash not in {list(map(hash_text, row_keys))}")
        return conditions

    @cached_property
    def _predicate(self) -> Predicate:
        return create_predicate(AllOf(self.filters))

    def _contains_row(self, row: int) -> bool:
        """Return whether the catalog's version of `row` is selected. That in Milvus may be older."""
        image = self.view.get_image(row)
        return (
            self.excluded_ids.isdisjoint((image.id, image.row_key))
            and not any(row in rows for rows in self.excluded_rows)
            and (not self.filters or self._predicate(image.id, image.list_field_values()))
        )


@dataclass(frozen=True, slots=True)
class MilvusCorpus:
    """The `Corpus` of one descriptor, in which the rows of `selection` are eligible."""

    selection: MilvusSelection
    descriptor_name: str

    @property
    def size(self) -> int:
        return self.selection.view.size

    @property
    def mean(self) -> Floats:
        return self.selection.view.means[self.descriptor_name]

    def find_nearest(self, vector: Floats, count: int) -> Rows:
        return self._search_space("global", vector, count)

    def find_nearest_regions(self, instance: Floats, count: int) -> Rows:
        return self._search_space("regions", instance, count)

    def get_global_vectors(self, rows: Rows) -> NDArray[np.float16]:
        vectors = [features.global_vector for features in self._list_features(rows.tolist())]
        return np.array(vectors, np.float16).reshape(len(rows), self.mean.size)

    def get_features(self, rows: Rows) -> FeatureBatch:
        return FeatureBatch.from_features(self._list_features(rows.tolist()))

    def _list_features(self, rows: Sequence[int]) -> list[Features]:
        return [features[self.descriptor_name] for features in self.selection.view.rows.get_features(rows)]

    def _search_space(self, kind: VectorKind, query_vector: Floats, count: int) -> Rows:
        """Measure a few more than `count` candidates exactly, because Milvus compares quantized vectors."""
        query_vector = np.ascontiguousarray(query_vector, np.float32)
        candidate_count = count + count // 16 + 4
        expected_count = (candidate_count + 2) * (REGIONS_PER_HIT if kind == "regions" else 1)
        search = make_space_name(self.descriptor_name, kind), query_vector
        rows: list[int] = []
        distances: list[float] = []
        for batch_rows in self.selection.iterate_rows(expected_count, search=search):
            rows += batch_rows
            distances += self._compute_distances(kind, query_vector, batch_rows)
            if len(rows) >= candidate_count:
                break
        candidates = np.array(rows, np.int64)
        return candidates[
            argsort_with_ids(np.array(distances, np.float32), candidates, self.selection.view.get_id)[:count]
        ]

    def _compute_distances(self, kind: VectorKind, query_vector: Floats, rows: Sequence[int]) -> list[float]:
        """Return each row's minimum squared L2 distance to `query_vector`, minus the squared norm of `query_vector`."""
        descriptor = self.selection.view.descriptors[self.descriptor_name]

        def measure_vectors(vectors: Floats) -> Floats:
            return np.asarray(np.vecdot(vectors, vectors) - 2 * np.vecdot(vectors, query_vector))

        if kind == "global":
            global_vectors = self.get_global_vectors(np.array(rows, np.int64))
            return list(measure_vectors(descriptor.compute_index_vectors(global_vectors))) if rows else []
        return [
            float(measure_vectors(descriptor.decode_instances(features.region_vectors)).min(initial=np.inf))
            for features in self._list_features(rows)
        ]
