"""Watch records. Every transaction that changes a watch's data locks its record first, so they are serialized."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from pymongo import ReturnDocument

from lookalike.domain.records import CollectionRecord, Document, get_current_time
from lookalike.domain.watches import Side, WatchRecord, WatchState
from lookalike.storage.change_polling import build_changed_query
from lookalike.storage.database import Database

IS_LIVE = {"name": {"$exists": True}}
"""A deleted watch loses its name, and keeps its record until its data is purged."""
DELETION_UPDATE = {"$unset": {"name": ""}}


class WatchRepository:
    """Stores watch records."""

    def __init__(self, database: Database) -> None:
        self._database, self._table = database, database.watches

    def find_by_name(self, collection_uid: str, name: str) -> WatchRecord | None:
        return _parse_watch(self._table.find_one({"collection": collection_uid, "name": name}))

    def find_state(self, uid: str) -> WatchState | None:
        """Return the state of the watch `uid`, or None if it or its collection is deleted."""
        return self._load_state(self._table.find_one({"_id": uid} | IS_LIVE))

    def lock_state(self, uid: str) -> WatchState | None:
        """Return `find_state(uid)`, and make this transaction conflict with any other that locks the same watch."""
        return self._load_state(
            self._table.find_one_and_update(
                {"_id": uid} | IS_LIVE,
                {"$inc": {"lock_count": 1}, "$set": {"changed_at": get_current_time()}},
                return_document=ReturnDocument.AFTER,
            )
        )

    def _load_state(self, document: Document | None) -> WatchState | None:
        watch = _parse_watch(document)
        return next(iter(self._join_collections([watch])), None) if watch else None

    def list_states(self, collection_uid: str | None = None) -> list[WatchState]:
        """Return the states of all watches, or of one collection's, without the large fields `query` and `patch`."""
        return self._find_states({"collection": collection_uid} if collection_uid else {})

    def list_changed_states(self, changed_since: datetime, uids: Iterable[str] = ()) -> list[WatchState]:
        """Like `list_states`, for `uids` and the watches that changed, or whose collections did, since that time."""
        is_changed = build_changed_query(changed_since)
        tables = self._database.collections, self._database.dropped
        collections = {"$in": [uid for table in tables for uid in table.distinct("_id", is_changed)]}
        return self._find_states(
            {"$or": [is_changed, {"_id": {"$in": list(uids)}}, {"collection": collections}, {"reference": collections}]}
        )

    def _find_states(self, query: Document) -> list[WatchState]:
        documents = self._table.find(IS_LIVE | query, {"query": False, "patch": False, "skipped_labels": False})
        return self._join_collections([WatchRecord.model_validate(document) for document in documents])

    def select_watched_uids(self, collection_uids: Iterable[str]) -> set[str]:
        """Return those of `collection_uids` that any watch reads."""
        condition = {"$in": list(collection_uids)}
        return {
            uid
            for field in ("collection", "reference")
            for uid in self._table.distinct(field, IS_LIVE | {field: condition})
        }

    def estimate_count(self) -> int:
        """Estimate the number of watches in all collections."""
        return self._table.estimated_document_count()

    def _join_collections(self, watches: list[WatchRecord]) -> list[WatchState]:
        uids = list({uid for watch in watches for uid in (watch.collection, watch.reference) if uid})
        documents: Iterable[Document] = self._database.collections.find({"_id": {"$in": uids}}) if uids else []
        collections = {document["_id"]: CollectionRecord.model_validate(document) for document in documents}
        return [_create_state(watch, collections) for watch in watches if watch.collection in collections]

    def list_uids(self, collection_uid: str, after: str, limit: int, *, include_foreign: bool) -> list[tuple[str, str]]:
        """Return the (uid, name) of up to `limit` watches whose name follows `after`, in name order.

        Without `include_foreign`, watches whose reference is another collection are omitted.
        """
        query: Document = {"collection": collection_uid, "name": {"$gt": after}}
        if not include_foreign:
            query["reference"] = {"$in": [None, collection_uid]}
        documents = self._table.find(query, ["name"], sort=["name"], limit=limit)
        return [(document["_id"], document["name"]) for document in documents]

    def count_watches(self, collection_uid: str) -> int:
        return self._table.count_documents({"collection": collection_uid} | IS_LIVE)

    def save_watch(self, watch: WatchRecord) -> None:
        """Store `watch`, within the transaction that created or locked it."""
        self._table.replace_one(
            {"_id": watch.uid}, watch.to_document() | {"changed_at": get_current_time()}, upsert=True
        )

    def delete_watch(self, watch: WatchRecord) -> None:
        """Delete `watch`, unless its reference has changed. The garbage collector removes its data later."""
        self._table.update_one({"_id": watch.uid, "reference": watch.reference}, DELETION_UPDATE)


def _parse_watch(document: Document | None) -> WatchRecord | None:
    return WatchRecord.model_validate(document) if document else None


def _create_state(watch: WatchRecord, collections: Mapping[str, CollectionRecord]) -> WatchState:
    sides: dict[Side, CollectionRecord] = {"image": collections[watch.collection]}
    if watch.reference and watch.reference in collections:
        sides["reference"] = collections[watch.reference]
    return WatchState(watch=watch, sides=sides)
