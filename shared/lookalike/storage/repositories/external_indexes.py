"""The progress of each index that is kept in an external server, and the lease of its writer.

Backups omit this table, so a restored catalog builds its own indexes. A record outlives its collection until a query
service has dropped the external data that it names.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from pydantic import Field
from pymongo import ReturnDocument
from pymongo.errors import DuplicateKeyError

from lookalike.domain.records import Document, Record, generate_id, get_current_time
from lookalike.errors import UnavailableError
from lookalike.runtime.periodic import start_periodic
from lookalike.storage.database import Database, Table


class Build(Record):
    """One attempt to populate an index and to keep it up to date, in numbered batches."""

    id: str = Field(default_factory=generate_id)
    """Part of the names of the build's external collections."""
    base_revision: int = 0
    """The collection's revision when the build began. Earlier tombstones do not concern it."""
    cursor: int = 0
    """The scan of the entries resumes after this revision."""
    revision: int | None = None
    """All changes up to this revision are applied. It is None until the first scan has ended."""
    row_count: int = 0
    vector_sums: str = "{}"
    """JSON text with each descriptor's fixed-point sum of global vectors, which may exceed 64 bits."""
    dimensions: dict[str, int] = Field(default_factory=dict)
    """The dimension of each vector space that has an external collection."""
    batch: int = 0
    """The number of the last committed batch."""
    marker: int = 0
    """The primary key of the entity that `batch` wrote last to each space."""
    uncommitted_batches: list[int] = Field(default_factory=list)
    """The batches that were begun and not committed. Their writers may still be sending them."""
    last_batch: int = 0
    """The number of the last batch that was begun."""
    obsolete_marker: int | None = None
    """The marker before `marker`, until it and the previous entities of `obsolete_ids` are deleted."""
    obsolete_ids: list[str] = Field(default_factory=list)
    aborted_at: datetime | None = None
    """When a writer last found a new element in `uncommitted_batches`."""


class ExternalIndexRecord(Record):
    """The index of one generation."""

    name: str = Field(alias="_id")
    collection: str
    generation: int
    version: int = 0
    """Incremented by each change of `build` or `retired_builds`."""
    build: Build
    retired_builds: list[Build] = Field(default_factory=list)
    """The builds whose external collections remain to be dropped."""


class WriterLease:
    """The exclusive right to change `record`."""

    def __init__(self, table: Table, lease_filter: Document, record: ExternalIndexRecord) -> None:
        self._table, self._lease_filter = table, lease_filter
        self.record = record

    def save_builds(self, build: Build, retired_builds: list[Build] | None = None) -> None:
        """Store `build` and any `retired_builds`. Raise UnavailableError if another writer has taken the lease."""
        record = self.record.copy_with(
            version=self.record.version + 1,
            build=build,
            retired_builds=self.record.retired_builds if retired_builds is None else retired_builds,
        )
        if not self._table.update_one(self._lease_filter, {"$set": record.to_document()}).matched_count:
            raise UnavailableError("Another replica has taken over the update of the index. Try again shortly.")
        self.record = record

    def delete_record(self) -> None:
        self._table.delete_one(self._lease_filter)


class ExternalIndexRepository:
    """Stores an `ExternalIndexRecord` by index name. A lease expires `lease_s` seconds after its last renewal."""

    def __init__(self, database: Database, lease_s: float) -> None:
        self._table = Table(database.tables, "external_indexes")
        self._lease_duration = timedelta(seconds=lease_s)

    def create_record(self, record: ExternalIndexRecord) -> ExternalIndexRecord:
        """Store `record` unless its name exists, and return the stored record."""
        if stored_record := self.find_record(record.name):
            return stored_record
        with suppress(DuplicateKeyError):
            self._table.insert_one(record.to_document())
            return record
        return self.create_record(record)

    def find_record(self, name: str) -> ExternalIndexRecord | None:
        document = self._table.find_one({"_id": name})
        return ExternalIndexRecord.model_validate(document) if document else None

    def iterate_summaries(self) -> Iterator[ExternalIndexRecord]:
        """Yield every record, without the sums and ids of its build."""
        projection = {"build.vector_sums": False, "build.obsolete_ids": False}
        return map(ExternalIndexRecord.model_validate, self._table.find({}, projection).to_list())

    @contextmanager
    def acquire_lease(self, name: str) -> Iterator[WriterLease | None]:
        """Hold and renew the lease of the index `name` during the block. Yield None if another writer holds it."""
        token = generate_id()
        document = self._table.find_one_and_update(
            {"_id": name, "leased_until": {"$not": {"$gt": get_current_time()}}},
            {"$set": {"lease": token, "leased_until": get_current_time() + self._lease_duration}},
            return_document=ReturnDocument.AFTER,
        )
        if document is None:
            yield None
            return
        lease_filter = {"_id": name, "lease": token}

        def renew_lease() -> None:
            self._table.update_one(lease_filter, {"$set": {"leased_until": get_current_time() + self._lease_duration}})

        renewal_interval_s = self._lease_duration.total_seconds() / 4
        stop_event = start_periodic(renew_lease, renewal_interval_s, initial_delay_s=renewal_interval_s)
        try:
            yield WriterLease(self._table, lease_filter, ExternalIndexRecord.model_validate(document))
        finally:
            stop_event.set()
            self._table.update_one(lease_filter, {"$unset": {"lease": "", "leased_until": ""}})
