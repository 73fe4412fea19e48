"""The file records of sources."""

from collections.abc import Collection, Iterator, Sequence
from itertools import batched

from pymongo import DeleteOne, ReplaceOne

from lookalike.domain.records import Document, make_image_key
from lookalike.domain.sources import SourceFile, SourceRecord
from lookalike.storage.database import Database
from lookalike.storage.files.originals import READ_FAILURE_PATTERN

PAGE_SIZE = 5000
_TRACKED_QUERY = {"sha256": {"$ne": None}, "conflict_stamp": None}


class SourceFileRepository:
    """Stores the file records of `source`, one for each image id."""

    def __init__(self, database: Database, source: SourceRecord) -> None:
        self._database, self._table, self._source = database, database.source_files, source
        self._scope_query = {"source": source.uid, "scope": source.scope}

    def _make_key(self, image_id: str) -> str:
        return make_image_key(self._source.uid, image_id)

    def iterate_stamps(self) -> Iterator[tuple[str, str]]:
        """Yield the id and stamp of each file of the current scope, in id order. The index covers the query."""
        projection = {"_id": False, "id": True, "stamp": True}
        with self._table.find(self._scope_query, projection, sort=["id"], batch_size=PAGE_SIZE) as documents:
            for document in documents:
                yield document["id"], document["stamp"]

    def find_by_ids(self, ids: Collection[str]) -> dict[str, SourceFile]:
        """Return the records of the current scope among `ids`, by id."""
        files = map(SourceFile.model_validate, self._table.find({"_id": {"$in": list(map(self._make_key, ids))}}))
        scope = self._source.scope
        return {file.id: file for file in files if file.scope == scope}

    def iterate_former_files(self) -> Iterator[SourceFile]:
        """Yield the tracked files that were recorded under another path, URL or id prefix."""
        query = {"source": self._source.uid, "scope": {"$ne": self._source.scope}} | _TRACKED_QUERY
        return map(SourceFile.model_validate, self._table.find(query, batch_size=PAGE_SIZE))

    def iterate_later_copies(self, file: SourceFile) -> Iterator[SourceFile]:
        """Yield the tracked files with the content of `file` that a later scan found."""
        query = self._scope_query | _TRACKED_QUERY | {"sha256": file.sha256, "first_scan": {"$gt": file.first_scan}}
        return map(SourceFile.model_validate, self._table.find(query, hint=[("source", 1), ("sha256", 1)]))

    def count_tracked(self) -> int:
        return self._table.count_documents(self._scope_query | _TRACKED_QUERY)

    def write_files(self, files: Sequence[SourceFile], removed_files: Sequence[SourceFile] = ()) -> None:
        """Delete the records that still have the scope and content of `removed_files`, and then store `files`."""
        owner = {"source": self._source.uid, "collection": self._source.collection}
        writes: list[DeleteOne | ReplaceOne[Document]] = [
            DeleteOne({"_id": self._make_key(file.id), "scope": file.scope, "sha256": file.sha256})
            for file in removed_files
        ]
        writes += [
            ReplaceOne({"_id": self._make_key(file.id)}, file.to_document() | owner, upsert=True) for file in files
        ]
        if writes:
            self._table.bulk_write(writes)

    def invalidate_read_failures(self) -> None:
        """Clear the stamps of the files that extraction could not read, for example while a mount was lost."""
        owner = {"collection": self._source.collection, "origin": self._source.origin}
        pattern = {"$regex": READ_FAILURE_PATTERN}
        images = self._database.images
        for documents in (
            images.find(owner | {"status": "failed", "error": pattern}, ["id"]),
            images.find(
                owner | {"failed_replacement": {"$exists": True}, "failed_replacement.error": pattern},
                ["id"],
                hint="failed_replacements",
            ),
        ):
            for batch in batched(documents, PAGE_SIZE, strict=False):
                keys = [self._make_key(document["id"]) for document in batch]
                self._table.update_many({"_id": {"$in": keys}}, {"$set": {"stamp": ""}})
