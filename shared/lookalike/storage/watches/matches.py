"""Match records, and the patch layers that they put on images."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import batched
from typing import get_args

from pymongo import DeleteOne, ReplaceOne, UpdateOne

from lookalike.domain.filters import Filter
from lookalike.domain.patch_layers import PatchLayer, get_visible_metadata
from lookalike.domain.records import Document, ImageRecord, make_image_key
from lookalike.domain.watches import MatchRecord, WatchRecord
from lookalike.models import MatchStatus
from lookalike.storage.database import Database
from lookalike.storage.filter_query import compile_filter
from lookalike.storage.repositories.images import build_image_document

STATUSES: tuple[MatchStatus, ...] = get_args(MatchStatus.__value__)
FILTER_BATCH_SIZE = 25
"""Keeps a command below 16 MB, although flattening multiplies the size of metadata."""
LAYERS_FIELD = "patch_layers"
"""A field of the image's document, so that it is backed up and deleted together with the metadata."""


class MatchRepository:
    """Stores matches. Write them in a transaction that has locked their watch."""

    def __init__(self, database: Database) -> None:
        self._database, self._table = database, database.matches

    def find_match(self, watch: WatchRecord, match_id: str) -> MatchRecord | None:
        return next(iter(self._find_by_query(_build_watch_query(watch) | {"_id": match_id})), None)

    def list_matches(self, watch: WatchRecord, status: MatchStatus | None, after: str, limit: int) -> list[MatchRecord]:
        """Return up to `limit` matches whose id follows `after`, oldest first. Some may be obsolete."""
        query = _build_watch_query(watch) | {"status": {"$in": [status] if status else STATUSES}, "_id": {"$gt": after}}
        return self._find_by_query(query, sort=["_id"], limit=limit, hint=["watch", "reference", "status", "_id"])

    def count_by_status(self, watch: WatchRecord) -> dict[str, int]:
        query = _build_watch_query(watch)
        return {status: self._table.count_documents(query | {"status": status}) for status in STATUSES}

    def find_by_image_ids(self, watch_uid: str, image_ids: Collection[str]) -> list[MatchRecord]:
        """Return the matches of `image_ids`, including those with an earlier reference collection."""
        return self._find_by_query({"watch": watch_uid, "image_id": {"$in": list(image_ids)}})

    def find_obsolete_image_ids(self, watch_uid: str, hashes: Mapping[str, str | None], limit: int) -> set[str]:
        """Return the images of up to `limit` matches with a reference in `hashes` whose hash there differs."""
        conditions = [
            {"watch": watch_uid, "reference_id": reference_id, "reference_sha256": {"$ne": sha256}}
            for reference_id, sha256 in hashes.items()
        ]
        if not conditions:
            return set()
        return {match["image_id"] for match in self._table.find({"$or": conditions}, ["image_id"], limit=limit)}

    def _find_by_query(self, query: Document, **options: object) -> list[MatchRecord]:
        return [MatchRecord.model_validate(document) for document in self._table.find(query, **options)]

    def write_matches(self, matches: Iterable[MatchRecord], deleted_ids: Iterable[str] = ()) -> None:
        """Delete the matches `deleted_ids`, and then insert or replace `matches`."""
        writes: list[DeleteOne | ReplaceOne[Document]] = [DeleteOne({"_id": match_id}) for match_id in deleted_ids]
        writes += [ReplaceOne({"_id": match.id}, match.model_dump(), upsert=True) for match in matches]
        if writes:
            self._table.bulk_write(writes)

    def find_layers(self, collection_uid: str, image_ids: Iterable[str]) -> dict[str, list[PatchLayer]]:
        """Return the layers of those of `image_ids` that have any, by image id."""
        keys = [make_image_key(collection_uid, image_id) for image_id in image_ids]
        documents = self._database.images.find(
            {"_id": {"$in": keys}, LAYERS_FIELD: {"$exists": True}}, ["id", LAYERS_FIELD]
        )
        return {document["id"]: list(map(PatchLayer.model_validate, document[LAYERS_FIELD])) for document in documents}

    def write_layers(self, layers_by_key: Mapping[str, Sequence[PatchLayer]]) -> None:
        """Store the layers of each image, by image key."""
        writes = [
            UpdateOne(
                {"_id": key},
                {"$set": {LAYERS_FIELD: [layer.to_document() for layer in layers]}}
                if layers
                else {"$unset": {LAYERS_FIELD: ""}},
            )
            for key, layers in layers_by_key.items()
        ]
        if writes:
            self._database.images.bulk_write(writes)

    def select_filtered_ids(self, watch: WatchRecord, image_ids: Iterable[str], filter_tree: Filter) -> set[str]:
        """Return those of `image_ids` that pass `filter_tree`, given the metadata that is visible to `watch`."""
        keys = [make_image_key(watch.collection, image_id) for image_id in image_ids]
        documents = []
        for document in self._database.images.find({"_id": {"$in": keys}}, {"facts": False, "work": False}):
            image = ImageRecord.model_validate(document)
            layers = [PatchLayer.model_validate(layer) for layer in document.get(LAYERS_FIELD, ())]
            metadata = get_visible_metadata(json.loads(image.metadata), layers, watch.uid)
            documents.append(build_image_document(image.copy_with(metadata=json.dumps(metadata))))
        pipeline = [{"$match": compile_filter(filter_tree)}, {"$project": {"id": True}}]
        return {
            result["id"]
            for batch in batched(documents, FILTER_BATCH_SIZE, strict=False)
            for result in self._database.tables.aggregate([{"$documents": {"$literal": batch}}, *pipeline])
        }


def _build_watch_query(watch: WatchRecord) -> Document:
    """Return the query for the matches of `watch` with its present reference collection."""
    return {"watch": watch.uid, "reference": watch.reference}
