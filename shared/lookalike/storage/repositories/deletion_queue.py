"""The queue of uploads whose files may be unreferenced."""

from collections.abc import Collection
from datetime import timedelta

from lookalike.domain.records import Document, get_current_time
from lookalike.storage.database import Database

DELETION_DELAY = timedelta(seconds=2)
"""Allows a search that is reading the file to finish."""


class DeletionQueue:
    """Stores upload tokens. The garbage collector checks each against its owner before removing its files."""

    def __init__(self, database: Database) -> None:
        self._table = database.trash

    def enqueue_tokens(self, tokens: Collection[str]) -> None:
        """Add `tokens`, which become due after `DELETION_DELAY`."""
        if tokens:
            self._table.insert_many([{"token": token, "due": get_current_time() + DELETION_DELAY} for token in tokens])

    def list_due(self, limit: int) -> list[Document]:
        return self._table.find({"due": {"$lte": get_current_time()}}, limit=limit).to_list()

    def remove_entries(self, documents: Collection[Document]) -> None:
        self._table.delete_many({"_id": {"$in": [document["_id"] for document in documents]}})
