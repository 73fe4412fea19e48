"""The version of the stored format, and the migrations that lead to it."""

from collections.abc import Callable, Sequence
from functools import partial

from pymongo import IndexModel

from lookalike.domain.records import ImageRecord, Stage, get_current_time
from lookalike.errors import SetupError
from lookalike.storage.database import Database, Table
from lookalike.storage.image_order import create_order_indexes
from lookalike.storage.repositories.api_keys import SIGN_IN_KEY_NAME, SIGN_IN_KEY_TTL
from lookalike.storage.repositories.collections import IS_REINDEXING
from lookalike.storage.repositories.images import HAS_FAILED_REPLACEMENT
from lookalike.storage.transaction_cost import TRANSACTION_SIZE

type Migration = Callable[[Database], None]

JOB_TTL_S = 30 * 86_400


def _create_work_indexes(table: Table, *stages: Stage) -> None:
    """Create the partial index that the LeaseQueue of each of `stages` uses."""
    for stage in stages:
        due_field = f"work.{stage}.due"
        table.create_index(
            ["collection", due_field], name=stage, partialFilterExpression={due_field: {"$exists": True}}
        )


def _create_initial_indexes(database: Database) -> None:
    """Create the indexes of format version 1."""
    database.collections.create_index("name", unique=True)
    database.images.create_indexes([IndexModel(["collection", "id"]), IndexModel(["collection", "status", "id"])])
    database.images.create_index(["facts.field", "facts.term"], sparse=True)
    database.entries.create_index(["collection", "generation", "revision"])
    database.entries.create_index("gone_at", sparse=True)
    database.archives.create_index("job")
    database.jobs.create_indexes([IndexModel(["collection", "kind", "created_at"]), IndexModel(["status", "_id"])])
    database.jobs.create_index("finished_at", expireAfterSeconds=JOB_TTL_S, partialFilterExpression={"kind": "ingest"})
    database.job_items.create_indexes([IndexModel(["job", "status", "id"]), IndexModel("collection")])
    database.job_items.create_index("ended_at", expireAfterSeconds=2 * JOB_TTL_S)
    database.groups.create_index(["collection", "job", "position"])
    database.keys.create_index("hash", unique=True)
    database.sign_ins.create_index("expires_at", expireAfterSeconds=0)
    database.trash.create_index("due")
    _create_work_indexes(database.images, "fetch", "extract", "reindex")
    _create_work_indexes(database.archives, "unpack")
    _create_work_indexes(database.deliveries, "deliver")
    _create_work_indexes(database.jobs, "duplicates")


def _create_range_indexes(database: Database) -> None:
    """Create the indexes for number and time range filters, which format version 2 adds."""
    for value_field in ("facts.number", "facts.time"):
        database.images.create_index(
            ["facts.field", value_field], partialFilterExpression={value_field: {"$exists": True}}
        )


def _separate_failed_replacements(database: Database) -> None:
    """Make each `failed` image that is still searchable `ready`, and move its failure to `failed_replacement`."""
    database.images.create_index(
        ["collection", "id"], name="failed_replacements", partialFilterExpression=HAS_FAILED_REPLACEMENT
    )

    def restore_batch(uid: str) -> int:
        query = {"collection": uid, "status": "failed", "live": {"$exists": True}}
        documents = database.images.find(query, limit=TRANSACTION_SIZE).to_list()
        for document in documents:
            fields = ImageRecord.model_validate(document).restore_live_upload().to_document()
            database.images.update_one(
                {"_id": document["_id"]}, {"$set": fields, "$unset": {"error": "", "version": ""}}
            )
        database.collections.update_one({"_id": uid}, {"$inc": {"ready": len(documents)}})
        return len(documents)

    for uid in database.collections.distinct("_id"):
        while database.run_transaction(partial(restore_batch, uid)):
            pass


def _upgrade_to_version_3(database: Database) -> None:
    """Separate failed replacements, mark default descriptors, record job errors, and expire sign-in keys."""
    for field in ("active", "building"):
        former_defaults = {
            f"{field}.descriptors.{name}": {"$exists": True} for name in ("regions", "sectors", "wavelet")
        }
        flag = f"{field}.uses_default_descriptors"
        database.collections.update_many(former_defaults | {flag: {"$exists": False}}, {"$set": {flag: True}})
    _separate_failed_replacements(database)
    database.groups.create_index(["collection", "keep_sha256"])
    database.jobs.update_many(
        {"kind": "duplicates", "counts.failed": {"$gt": 0}, "error": None},
        {"$set": {"error": "The search for duplicates failed."}},
    )
    database.keys.create_index("expires_at", expireAfterSeconds=0)
    # Version 2 did not record which keys came from sign-in links, but all of those have these fields.
    database.keys.update_many(
        {"name": SIGN_IN_KEY_NAME, "role": "admin", "collection": None, "issuers": {"$exists": False}},
        {"$set": {"expires_at": get_current_time() + SIGN_IN_KEY_TTL, "issuers": []}},
    )


def _create_source_indexes(database: Database) -> None:
    """Create the indexes of sources, their file records and their scan jobs."""
    database.sources.create_indexes([IndexModel(["collection", "name"], unique=True), IndexModel("next_scan_at")])
    database.source_files.create_indexes(
        [IndexModel(["source", "scope", "id", "stamp"]), IndexModel(["source", "sha256"]), IndexModel("collection")]
    )
    database.jobs.create_index(["source", "number"], partialFilterExpression={"source": {"$exists": True}})
    database.jobs.create_index(
        "finished_at", name="scan_expiry", expireAfterSeconds=JOB_TTL_S, partialFilterExpression={"kind": "scan"}
    )
    _create_work_indexes(database.jobs, "scan")


def _create_watch_indexes(database: Database) -> None:
    database.watches.create_index(
        ["collection", "name"], unique=True, partialFilterExpression={"name": {"$exists": True}}
    )
    database.watch_tasks.create_index(["watch", "error"])
    database.matches.create_index(["watch", "image_id", "reference_id"], unique=True)
    database.matches.create_index(["watch", "reference_id"])
    database.matches.create_index(["watch", "reference", "status", "_id"])
    database.labels.create_index(["watch", "is_verdict", "created_at"])
    database.concepts.create_index("watch")
    _create_work_indexes(database.watch_tasks, "watch")
    _create_work_indexes(database.concepts, "train")


def _upgrade_to_version_4(database: Database) -> None:
    """Create the indexes of watches, sources and file fields."""
    _create_watch_indexes(database)
    database.frames.create_indexes(
        [IndexModel(["token", "generation", "frame"]), IndexModel(["collection", "generation"])]
    )
    database.images.create_index(["collection", "owner", "id"], partialFilterExpression={"owner": {"$gt": ""}})
    _create_source_indexes(database)
    create_order_indexes(database)


def _upgrade_to_version_5(database: Database) -> None:
    """Create the indexes that keep idle collections out of periodic queries, and those for leases by host."""
    for table in (database.collections, database.watches, database.dropped):
        table.create_index("changed_at", sparse=True)
    database.collections.create_index("reindex_job", partialFilterExpression=IS_REINDEXING)
    database.watches.create_indexes([IndexModel("collection"), IndexModel("reference"), IndexModel("name")])
    database.webhooks.create_index("collection")
    for table, stage in ((database.images, "fetch"), (database.deliveries, "deliver")):
        due_field = f"work.{stage}.due"
        table.create_index(
            ["collection", f"work.{stage}.host", due_field],
            name=f"{stage}_by_host",
            partialFilterExpression={due_field: {"$exists": True}},
        )


MIGRATIONS: Sequence[Migration] = (
    _create_initial_indexes,
    _create_range_indexes,
    _upgrade_to_version_3,
    _upgrade_to_version_4,
    _upgrade_to_version_5,
)
"""Index n migrates version n to n + 1. Each migration must be idempotent and safe to run concurrently."""


def get_stored_version(database: Database) -> int:
    """Return the format version of `database`, or 0 if it is new."""
    return int((database.meta.find_one({"_id": "schema"}) or {}).get("version", 0))


def check_version(version: int, max_version: int = len(MIGRATIONS)) -> None:
    """Raise SetupError if `version` is greater than `max_version`."""
    if version > max_version:
        raise SetupError(
            f"This data has format version {version}, and this Lookalike supports only up to {max_version}. "
            "Upgrade Lookalike, or restore a backup that this release made. Nothing was changed."
        )


def apply_migrations(database: Database, migrations: Sequence[Migration] = MIGRATIONS) -> None:
    """Apply the pending `migrations` in order, storing the version after each."""
    version = get_stored_version(database)
    check_version(version, len(migrations))
    for target_version, migration in enumerate(migrations[version:], start=version + 1):
        migration(database)
        database.meta.update_one({"_id": "schema"}, {"$max": {"version": target_version}}, upsert=True)
