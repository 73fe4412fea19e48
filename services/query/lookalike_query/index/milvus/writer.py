"""Applies catalog entries to Milvus, under a lease.

Milvus has no transactions and no conditional writes, so a batch is made safe against a crash and a lost lease thus:

1. Its number is recorded as uncommitted. A writer that has lost its lease cannot begin another batch.
2. Its entities are inserted beside the previous ones, and then a new *marker* in each space.
3. The previous markers are checked. If one is missing, Milvus has lost data, and the index is built again.
4. The record is updated, conditional on the lease.
5. The previous markers and entities are deleted. This cannot affect a later batch, however late it arrives.

An uncommitted batch thus only adds candidates, which searches verify, until `remove_aborted_batches` deletes it.
"""

import json
import secrets
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta

import numpy as np

from lookalike.descriptors.base import Descriptor
from lookalike.domain.records import CollectionRecord, get_current_time
from lookalike.errors import UnavailableError
from lookalike.runtime.logging import log
from lookalike.runtime.metrics import measure_duration
from lookalike.storage.catalog import Catalog
from lookalike.storage.repositories.entries import Entry
from lookalike.storage.repositories.external_indexes import Build, WriterLease
from lookalike_query.index.base import Upsert
from lookalike_query.index.milvus.connection import MilvusConnection
from lookalike_query.index.milvus.entities import (
    Entity,
    GlobalVectors,
    create_marker,
    decode_global_vectors,
    get_global_vectors,
    get_primary_space,
    iterate_entities,
)
from lookalike_query.index.milvus.filters import decode_id, format_id_list
from lookalike_query.index.milvus.spaces import MilvusSpace, drop_build
from lookalike_query.index.vector_sums import sum_fixed_point
from lookalike_query.replication.frame_rows import create_upsert, expand_upsert

type Batch = dict[str, list[Upsert]]
"""The new rows of each changed image, by id. A deleted image has none."""

MAX_BATCH_ENTRIES, MAX_BATCH_BYTES = 500, 4_000_000
MAX_REQUEST_BYTES = 8_000_000
"""Milvus accepts 64 MB in one request."""
MAX_UNCOMMITTED_BATCHES = 1000
ABORTED_BATCH_TTL = timedelta(days=1)
"""For this long, an aborted batch is deleted repeatedly, in case its writer was only suspended."""


class BuildLostError(Exception):
    """The build cannot be brought up to date, and must be replaced."""


class MilvusWriter:
    """Changes the index of `lease.record`. Its methods raise UnavailableError in an outage or if the lease is lost."""

    def __init__(
        self, catalog: Catalog, connection: MilvusConnection, descriptors: Mapping[str, Descriptor], lease: WriterLease
    ) -> None:
        self._catalog, self._connection, self._descriptors, self._lease = catalog, connection, descriptors, lease

    @property
    def _build(self) -> Build:
        return self._lease.record.build

    def update_index(self, collection: CollectionRecord, deadline: float) -> None:
        """Apply the entries up to `collection.revision`, or as many as the monotonic `deadline` allows."""
        try:
            self._check_markers()
            self._delete_obsolete_entities()
            self._apply_entries(collection, deadline)
        except BuildLostError as error:
            log.warning("rebuilding an index in Milvus", collection=collection.name, reason=str(error))
            retire_build(self._lease, self._catalog.collections.get_by_uid(collection.uid).revision)
        # A failure has been logged, and must not fail the search that waits for the update.
        with suppress(UnavailableError):
            drop_retired_builds(self._connection, self._lease)

    def remove_aborted_batches(self) -> None:
        """Delete the entities of the batches that were not committed."""
        build = self._build
        if build.uncommitted_batches:
            self._delete_entities(f"batch in {build.uncommitted_batches}")
            if build.aborted_at and get_current_time() - build.aborted_at > ABORTED_BATCH_TTL:
                self._save_build(uncommitted_batches=[], aborted_at=None)
            elif not build.aborted_at:
                self._save_build(aborted_at=get_current_time())

    def _apply_entries(self, collection: CollectionRecord, deadline: float) -> None:
        self._check_horizon()
        start_cursor, end_revision = self._build.cursor, max(collection.revision, self._build.revision or 0)
        batch: Batch = {}
        byte_count = 0
        for entry in self._catalog.entries.iterate_since(collection.uid, self._lease.record.generation, start_cursor):
            if len(batch) == MAX_BATCH_ENTRIES or byte_count > MAX_BATCH_BYTES:
                self._write_batch(batch, cursor=entry.revision - 1)
                batch, byte_count = {}, 0
                if time.monotonic() > deadline and self._build.cursor > start_cursor:
                    return
            batch[entry.id] = upserts = self._list_upserts(entry)
            byte_count += sum(
                upsert.features[name].region_vectors.nbytes for upsert in upserts for name in self._descriptors
            )
            end_revision = max(end_revision, entry.revision)
        # The revision advances only after the scan, because an image that changes meanwhile moves to its end.
        if batch:
            self._write_batch(batch, cursor=end_revision, revision=end_revision)
        elif self._build.revision != end_revision:
            self._check_horizon()
            self._save_build(cursor=end_revision, revision=end_revision)

    def _list_upserts(self, entry: Entry) -> list[Upsert]:
        """Return the upserts of all rows of `entry`."""
        if (upsert := create_upsert(entry, self._lease.record.generation)) is None:
            return []
        if not (entry.upload and entry.upload.frame_count):
            return [upsert]
        return expand_upsert(upsert, self._catalog.frames.iterate_frames(upsert.image.token, upsert.image.generation))

    @measure_duration("stage", "index")
    def _write_batch(self, batch: Batch, **progress: int) -> None:
        """Write and commit `batch`, together with the fields of the build in `progress`."""
        previous_ids, previous_vectors = self._read_previous_rows(list(batch))
        number = self._build.last_batch + 1
        aborted_batches = self._build.uncommitted_batches[-MAX_UNCOMMITTED_BATCHES:]
        aborted_at = self._build.aborted_at
        self._save_build(last_batch=number, uncommitted_batches=[*aborted_batches, number], aborted_at=None)
        upserts = [upsert for image_upserts in batch.values() for upsert in image_upserts]
        marker = -1 - secrets.randbits(62)
        dimensions = self._insert_entities(upserts, number, marker)
        self._check_markers()
        self._check_horizon()
        new_vectors = [get_global_vectors(upsert, self._descriptors) for upsert in upserts]
        self._save_build(
            **progress,
            row_count=self._build.row_count + len(upserts) - len(previous_vectors),
            vector_sums=_update_sums(self._build.vector_sums, new_vectors, previous_vectors),
            dimensions=dimensions,
            batch=number,
            marker=marker,
            uncommitted_batches=aborted_batches,
            aborted_at=aborted_at,
            obsolete_marker=self._build.marker,
            obsolete_ids=previous_ids,
        )
        self._delete_obsolete_entities()

    def _read_previous_rows(self, image_ids: Sequence[str]) -> tuple[list[str], list[GlobalVectors]]:
        """Return the indexed ids among `image_ids`, and the global vectors of their committed rows."""
        build = self._build
        if not build.row_count:
            return [], []
        expression = f"image_id in {format_id_list(image_ids)} and batch <= {build.batch}"
        space = self._get_space(get_primary_space(self._descriptors))
        entities = [
            entity
            for entity in space.iterate_entities(expression, ["image_id", "batch", "global_vectors"])
            if entity["batch"] not in build.uncommitted_batches
        ]
        return sorted({decode_id(entity["image_id"]) for entity in entities}), list(
            map(decode_global_vectors, entities)
        )

    def _insert_entities(self, upserts: Sequence[Upsert], batch_number: int, marker: int) -> dict[str, int]:
        """Insert the entities of `upserts`, and then `marker` in every space. Return the dimension of each space."""
        dimensions = dict(self._build.dimensions)
        requests: defaultdict[str, list[Entity]] = defaultdict(list)
        request_sizes: defaultdict[str, int] = defaultdict(int)
        entities = (item for upsert in upserts for item in iterate_entities(upsert, self._descriptors))
        for key, (space_name, entity) in enumerate(entities, batch_number << 28):
            if space_name not in dimensions:
                dimensions[space_name] = len(entity["vector"])
                self._get_space(space_name).create_collection(dimensions[space_name])
            requests[space_name].append(entity | {"key": key, "batch": batch_number})
            request_sizes[space_name] += _estimate_size(entity)
            if request_sizes[space_name] > MAX_REQUEST_BYTES:
                self._get_space(space_name).insert_entities(requests.pop(space_name))
                del request_sizes[space_name]
        for space_name, dimension in dimensions.items():
            marker_entity = create_marker(dimension) | {"key": marker, "batch": batch_number}
            self._get_space(space_name).insert_entities([*requests[space_name], marker_entity])
        return dimensions

    def _delete_obsolete_entities(self) -> None:
        build = self._build
        if build.obsolete_marker is not None:
            self._delete_entities(f"key in [{build.obsolete_marker}]")
            if build.obsolete_ids:
                self._delete_entities(f"image_id in {format_id_list(build.obsolete_ids)} and batch < {build.batch}")
            self._save_build(obsolete_marker=None, obsolete_ids=[])

    def _check_markers(self) -> None:
        for space_name in self._build.dimensions:
            if not self._get_space(space_name).has_marker(self._build.marker):
                raise BuildLostError(f"The space {space_name} lacks batch {self._build.batch}.")

    def _check_horizon(self) -> None:
        horizon = self._catalog.collections.get_by_uid(self._lease.record.collection).horizon
        if max(self._build.cursor, self._build.base_revision) < horizon:
            raise BuildLostError(f"The catalog has purged the tombstones up to revision {horizon}.")

    def _delete_entities(self, expression: str) -> None:
        for space_name in self._build.dimensions:
            self._get_space(space_name).delete_entities(expression)

    def _get_space(self, space_name: str) -> MilvusSpace:
        return MilvusSpace.from_build(self._connection, self._build, space_name)

    def _save_build(self, **changes: object) -> None:
        self._lease.save_builds(self._build.copy_with(**changes))


def retire_build(lease: WriterLease, base_revision: int) -> None:
    """Replace the build of `lease` with an empty one that begins at `base_revision`."""
    retired_build = lease.record.build.copy_with(vector_sums="{}", obsolete_ids=[])
    lease.save_builds(Build(base_revision=base_revision), [*lease.record.retired_builds, retired_build])


def drop_retired_builds(connection: MilvusConnection, lease: WriterLease) -> None:
    if lease.record.retired_builds:
        for build in lease.record.retired_builds:
            drop_build(connection, build)
        lease.save_builds(lease.record.build, [])


def _update_sums(vector_sums: str, added_rows: Sequence[GlobalVectors], removed_rows: Sequence[GlobalVectors]) -> str:
    """Return the JSON text `vector_sums` plus `added_rows` and minus `removed_rows`."""
    sums = json.loads(vector_sums)
    for sign, rows in ((1, added_rows), (-1, removed_rows)):
        for name in rows[0] if rows else ():
            difference = sign * sum_fixed_point(np.stack([row[name] for row in rows]))
            sums[name] = (np.array(sums.get(name, 0), np.object_) + difference).tolist()
    return json.dumps(sums, separators=(",", ":"))


def _estimate_size(entity: Entity) -> int:
    """Return approximately the serialized size of `entity`, in bytes."""
    text_size = len(entity["image_id"]) + len(entity["global_vectors"])
    return text_size + 4 * len(entity["vector"]) + 10 * len(entity["terms"]) + 50 * len(entity["bounds"]) + 50
