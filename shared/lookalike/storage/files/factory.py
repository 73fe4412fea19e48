"""Creates the file store that the settings select."""

from contextlib import closing

from lookalike.settings import Settings
from lookalike.storage.database import Database, retry_until_connected
from lookalike.storage.files.base import FileStore
from lookalike.storage.files.local import VerifiedLocalFileStore


def open_file_store(settings: Settings) -> FileStore:
    """Return the S3 store if `settings.s3_url` is set, else the local store, initializing it if it is new."""
    if settings.s3_url:
        from lookalike.storage.files.s3 import S3FileStore

        return S3FileStore(settings.s3_url, lambda: _has_file_references(settings))
    files = VerifiedLocalFileStore(settings.data / "files")
    if not files.is_available() and not _has_file_references(settings):
        files.initialize_root()
    return files


def _has_file_references(settings: Settings) -> bool:
    """Return whether the catalog refers to a stored thumbnail, original or archive. A new installation does not."""
    database = Database(settings)
    query = {"$or": [{"live": {"$ne": None}}, {"upload.path": None, "upload.sha256": {"$ne": None}}]}
    with closing(database.client):
        return retry_until_connected(
            lambda: bool(database.images.find_one(query, ["_id"]) or database.archives.find_one())
        )
