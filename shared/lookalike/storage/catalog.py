"""The catalog: the record of everything that Lookalike has accepted."""

from lookalike.domain.records import Stage
from lookalike.settings import Settings
from lookalike.storage.database import Database, Table, retry_until_connected
from lookalike.storage.leases import LeaseQueue
from lookalike.storage.migrations import apply_migrations
from lookalike.storage.repositories.api_keys import ApiKeyRepository
from lookalike.storage.repositories.archives import ArchiveRepository
from lookalike.storage.repositories.collections import CollectionRepository
from lookalike.storage.repositories.deletion_queue import DeletionQueue
from lookalike.storage.repositories.duplicates import DuplicateRepository
from lookalike.storage.repositories.entries import EntryRepository
from lookalike.storage.repositories.frames import FrameRepository
from lookalike.storage.repositories.images import ImageRepository
from lookalike.storage.repositories.jobs import JobRepository
from lookalike.storage.repositories.sources import SourceRepository
from lookalike.storage.repositories.webhooks import WebhookRepository
from lookalike.storage.watches.concepts import ConceptRepository
from lookalike.storage.watches.definitions import WatchRepository
from lookalike.storage.watches.matches import MatchRepository
from lookalike.storage.watches.planner import WatchPlanner
from lookalike.storage.watches.tasks import WatchQueue


class Catalog:
    """The repositories and lease queues of one database.

    The constructor waits for MongoDB and applies migrations. Create it after any fork. It is thread-safe.
    """

    def __init__(self, settings: Settings) -> None:
        self.database = database = Database(settings)
        try:
            retry_until_connected(lambda: apply_migrations(database))
        except BaseException:
            self.close()
            raise
        tables: dict[Stage, Table] = {
            "fetch": database.images,
            "unpack": database.archives,
            "scan": database.jobs,
            "extract": database.images,
            "reindex": database.images,
            "deliver": database.deliveries,
            "duplicates": database.jobs,
            "train": database.concepts,
        }
        self.leases = {stage: LeaseQueue(table, stage, settings.lease_s) for stage, table in tables.items()}
        self.collections = collections = CollectionRepository(database)
        self.entries = EntryRepository(database)
        self.frames = FrameRepository(database)
        self.keys = ApiKeyRepository(database)
        self.deletion_queue = DeletionQueue(database)
        self.webhooks = WebhookRepository(database)
        self.jobs = jobs = JobRepository(database, self.webhooks)
        self.images = ImageRepository(database, collections, self.entries, jobs, self.deletion_queue)
        self.sources = SourceRepository(database, collections, jobs)
        self.archives = ArchiveRepository(database, self.deletion_queue)
        self.duplicates = DuplicateRepository(database, collections, jobs)
        self.watches = watches = WatchRepository(database)
        self.watch_tasks = self.leases["watch"] = WatchQueue(database, watches, settings.lease_s)
        self.matches = MatchRepository(database)
        self.concepts = ConceptRepository(database, watches, self.watch_tasks)
        self.watch_planner = WatchPlanner(database, watches, self.watch_tasks, self.concepts)

    def check_connection(self) -> None:
        """Raise CatalogError if MongoDB cannot be read."""
        self.database.meta.find_one({"_id": "schema"})

    def close(self) -> None:
        self.database.client.close()
