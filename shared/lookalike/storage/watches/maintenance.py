"""Backup and removal of the data of watches."""

from collections.abc import Callable, Iterable

from lookalike.domain.records import Document
from lookalike.storage.database import Database, Table
from lookalike.storage.watches.definitions import DELETION_UPDATE, IS_LIVE

DATA_TABLES = ("watch_tasks", "matches", "labels", "concepts")
"""The tables whose documents belong to the watch in their `watch` field."""


def back_up_watches(
    database: Database, collection_filter: Document, write_documents: Callable[[str, Iterable[Document]], None]
) -> None:
    """Write the watches that match `collection_filter`, and their data. A restore checks all images again."""
    write_documents("watches", watches := database.watches.find(collection_filter | IS_LIVE).to_list())
    for table in DATA_TABLES:
        write_documents(table, database.tables[table].find({"watch": {"$in": [watch["_id"] for watch in watches]}}))


def purge_watches(database: Database, delete_documents: Callable[[Table, Document], None]) -> None:
    """Remove each watch that was deleted or whose collection was, with its tasks, matches, labels and concept."""
    database.watches.update_many({"collection": {"$in": database.dropped.distinct("_id")}}, DELETION_UPDATE)
    for uid in database.watches.distinct("_id", {"name": {"$exists": False}}):
        for table in DATA_TABLES:
            delete_documents(Table(database.tables, table), {"watch": uid})
        database.watches.delete_one({"_id": uid})
