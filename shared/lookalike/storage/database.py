"""The connection to MongoDB, its tables, and transactions."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import pymongo
from pymongo import MongoClient, WriteConcern
from pymongo.collection import Collection
from pymongo.errors import PyMongoError
from pymongo.read_concern import ReadConcern

from lookalike.domain.records import Document
from lookalike.errors import SetupError, UnavailableError
from lookalike.runtime.logging import log
from lookalike.settings import Settings

CatalogError = PyMongoError
OUTAGE_ERRORS = (CatalogError, UnavailableError, SetupError)
"""Infrastructure errors, which are not caused by the work item being processed."""
TRANSACTION_TIMEOUT_S = 20


_in_transaction: ContextVar[bool] = ContextVar("in_transaction", default=False)


class Table(Collection[Document]):
    """A MongoDB collection that omits its write concern inside a transaction."""

    @property
    def write_concern(self) -> WriteConcern:
        # The commit carries the write concern. PyMongo omits it from each write only for an explicit session.
        return WriteConcern() if _in_transaction.get() else super().write_concern

    def count_by_collection(self, uids: Sequence[str], query: Document, **options: Any) -> Counter[str]:
        """Count the documents that match `query`, for each of `uids` in their `collection` field.

        One `$group` would take 25 times as long for each document as these counts.
        """
        if len(uids) > 1:
            uids = self.distinct("collection", {"collection": {"$in": list(uids)}} | query, **options)
        return Counter({uid: self.count_documents({"collection": uid} | query, **options) for uid in uids})


class Database:
    """A MongoDB client with majority read and write concerns, and the catalog's tables."""

    def __init__(self, settings: Settings) -> None:
        # A write is acknowledged, and a read sees it, only once a crash cannot undo it.
        self.client: MongoClient[Document] = MongoClient(
            settings.get_secret("mongodb_url"),
            w="majority",
            journal=True,
            readConcernLevel="majority",
            tz_aware=True,
            serverSelectionTimeoutMS=5000,
            socketTimeoutMS=120_000,
        )
        self.tables = tables = self.client[settings.mongodb_database]
        self.meta = Table(tables, "meta")
        self.collections = Table(tables, "collections")
        self.images = Table(tables, "images")
        self.entries = Table(tables, "entries")
        self.frames = Table(tables, "frames")
        self.codebooks = Table(tables, "codebooks")
        self.archives = Table(tables, "archives")
        self.sources = Table(tables, "sources")
        self.source_files = Table(tables, "source_files")
        self.jobs = Table(tables, "jobs")
        self.job_items = Table(tables, "job_items")
        self.groups = Table(tables, "groups")
        self.watches = Table(tables, "watches")
        self.watch_tasks = Table(tables, "watch_tasks")
        self.matches = Table(tables, "matches")
        self.labels = Table(tables, "labels")
        self.concepts = Table(tables, "concepts")
        self.keys = Table(tables, "keys")
        self.sign_ins = Table(tables, "sign_ins")
        self.webhooks = Table(tables, "webhooks")
        self.deliveries = Table(tables, "deliveries")
        self.trash = Table(tables, "trash")
        self.dropped = Table(tables, "dropped")

    def run_transaction[T](self, operation: Callable[[], T]) -> T:
        """Run `operation` in one transaction, and return its result.

        It is retried after a write conflict, so it must have no side effects outside the catalog.
        """
        with (
            _in_transaction.set(True),
            pymongo.timeout(TRANSACTION_TIMEOUT_S),
            self.client.start_session().bind() as session,
        ):
            return session.with_transaction(lambda _: operation(), read_concern=ReadConcern("snapshot"))

    def read_snapshot[T](self, operation: Callable[[], T]) -> T:
        """Run `operation`, whose reads all see the same snapshot, and return its result."""
        with self.client.start_session(snapshot=True).bind():
            return operation()


def retry_until_connected[T](operation: Callable[[], T]) -> T:
    """Return the result of `operation`, retrying it every second while MongoDB is unreachable."""
    while True:
        try:
            return operation()
        except pymongo.errors.ConnectionFailure as error:
            log.warning("waiting for MongoDB", error=str(error))
            time.sleep(1)
