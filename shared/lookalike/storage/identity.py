"""The identifiers that distinguish one catalog from another."""

from pymongo import ReturnDocument

from lookalike.domain.records import CatalogIdentity, generate_id
from lookalike.settings import Settings
from lookalike.storage.database import Database, retry_until_connected
from lookalike.storage.migrations import check_version, get_stored_version


def get_lineage(database: Database) -> str:
    """Return the catalog's lineage, generating it on first use."""
    document = database.meta.find_one_and_update(
        {"_id": "lineage"},
        {"$setOnInsert": {"value": generate_id()}},
        upsert=True,
        return_document=ReturnDocument.AFTER,
    )
    assert document
    return str(document["value"])


def set_lineage(database: Database, lineage: str) -> None:
    database.meta.update_one({"_id": "lineage"}, {"$set": {"value": lineage}}, upsert=True)


def load_identity(settings: Settings) -> CatalogIdentity:
    """Wait for MongoDB and read the identity. No connection stays open, so the caller may fork."""
    database = Database(settings)

    def read_identity() -> CatalogIdentity:
        check_version(get_stored_version(database))
        lineage = get_lineage(database)
        (meta_table,) = database.tables.list_collections(filter={"name": database.meta.name})
        return CatalogIdentity(meta_table["info"]["uuid"].hex(), lineage)

    with database.client:
        return retry_until_connected(read_identity)
