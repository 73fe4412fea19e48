"""Backs up a running stack to a directory, and restores from it.

A backup contains `catalogue/TABLE.bson`, `files/` and `manifest.json`, which is written last to mark it complete.
"""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import bson
from pymongo import ReplaceOne

from lookalike.domain.records import CollectionRecord, Document, ImageRecord, get_current_time, get_thumbnail_name
from lookalike.errors import ConflictError, InvalidError
from lookalike.storage.catalog import Catalog
from lookalike.storage.database import Database
from lookalike.storage.files.base import FileStore
from lookalike.storage.files.local import LocalFileStore
from lookalike.storage.garbage_collection import pause_removals
from lookalike.storage.identity import get_lineage, set_lineage
from lookalike.storage.migrations import apply_migrations, check_version, get_stored_version
from lookalike.storage.repositories.entries import make_entry_key
from lookalike.storage.repositories.frames import list_thumbnail_names
from lookalike.storage.repositories.jobs import make_item_key
from lookalike.storage.watches.maintenance import DATA_TABLES, back_up_watches

type ProgressCallback = Callable[[int, int], object]
"""Receives the number of images copied and the total number."""

PAGE_SIZE = 250
MANIFEST_NAME = "manifest.json"
TABLES = (
    "sources",
    "source_files",
    "archives",
    "images",
    "entries",
    "frames",
    "jobs",
    "job_items",
    "groups",
    "watches",
    *DATA_TABLES,
    "keys",
    "webhooks",
    "deliveries",
    "collections",
)
"""In restore order. Collections are last, so that an interrupted restore can be run again."""


@dataclass(frozen=True, slots=True)
class BackupSummary:
    """The collection and image counts of a backup or restore, and the referenced files that were missing."""

    collections: int
    images: int
    missing_files: list[str]


def create_backup(
    catalog: Catalog, files: FileStore, directory: Path, report_progress: ProgressCallback
) -> BackupSummary:
    """Write a backup to the new or empty `directory`.

    Each image's record, features and files are copied from one consistent snapshot.
    """
    if directory.exists() and any(directory.iterdir()):
        raise ConflictError(f"{directory} is not empty. Back up into a new directory.")
    directory.mkdir(parents=True, exist_ok=True)
    directory.chmod(0o700)  # The backup contains the webhooks' secrets.
    (directory / "catalogue").mkdir()
    database, missing_files, image_count = catalog.database, [], 0
    with ExitStack() as exit_stack:
        exit_stack.enter_context(pause_removals(database))
        outputs = {name: exit_stack.enter_context(_get_table_path(directory, name).open("wb")) for name in TABLES}

        def write_documents(table: str, documents: Iterable[Document]) -> None:
            outputs[table].writelines(map(bson.encode, documents))

        copy_files = partial(_copy_files, files, LocalFileStore(directory / "files"))
        collections = catalog.collections.list_collections()
        collection_filter = {"collection": {"$in": [collection.uid for collection in collections]}}
        estimated_count = database.images.estimated_document_count()
        # Scans wait for the backup. These precede the images: a file record without its image means a user's deletion.
        for table in ("sources", "source_files"):
            write_documents(table, database.tables[table].find(collection_filter))
        # Archives are copied before images, so that a member unpacked meanwhile is in its archive or among the images.
        write_documents("archives", archives := database.archives.find(collection_filter).to_list())
        missing_files += copy_files([archive["token"] for archive in archives])
        for collection in collections:
            for images, entries in _iterate_pages(database, collection):
                write_documents("images", images)
                write_documents("entries", entries)
                missing_files += copy_files(
                    [name for image in images for name in _get_file_names(ImageRecord.model_validate(image))]
                )
                for frames in batched(catalog.frames.iterate_entry_frames(entries), PAGE_SIZE, strict=False):
                    write_documents("frames", frames)
                    missing_files += copy_files(list_thumbnail_names(frames))
                image_count += len(images)
                report_progress(image_count, max(image_count, estimated_count))
            if (
                current_record := catalog.collections.find_by_uid(collection.uid)
            ) and current_record.active != collection.active:
                raise ConflictError(f"A reindex of {collection.name} ended during the backup. Back up again.")
        # A reindex in progress is omitted: its collection is restored with the active generation only.
        write_documents(
            "collections",
            (collection.copy_with(building=None, reindex_job=None).to_document() for collection in collections),
        )
        write_documents(
            "jobs", database.jobs.find(collection_filter | {"$nor": [{"kind": "reindex", "status": "running"}]})
        )
        for table in ("job_items", "groups"):
            write_documents(table, database.tables[table].find(collection_filter))
        back_up_watches(database, collection_filter, write_documents)
        for table in ("keys", "webhooks", "deliveries"):
            write_documents(table, database.tables[table].find())
        for output in outputs.values():
            output.flush()
            os.fsync(output)
    manifest = {
        "version": get_stored_version(database),
        "made_at": get_current_time().isoformat(),
        "images": image_count,
        "lineage": get_lineage(database),
    }
    sizes = {name: _get_table_path(directory, name).stat().st_size for name in TABLES}
    LocalFileStore(directory).write(MANIFEST_NAME, json.dumps(manifest | {"bytes": sizes}).encode())
    return BackupSummary(len(collections), image_count, missing_files)


def _get_table_path(directory: Path, table: str) -> Path:
    return directory / "catalogue" / f"{table}.bson"


def _iterate_pages(database: Database, collection: CollectionRecord) -> Iterator[tuple[list[Document], list[Document]]]:
    """Yield pages of (image documents, entry documents). A snapshot expires in minutes, so each page has its own."""

    def read_page(after: str) -> tuple[list[Document], list[Document]]:
        query = {"collection": collection.uid, "id": {"$gt": after}}
        images = database.images.find(query, {"work.reindex": False}, sort=["id"], limit=PAGE_SIZE).to_list()
        keys = [make_entry_key(image["_id"], collection.active.number) for image in images]
        return images, database.entries.find({"_id": {"$in": keys}}).to_list()

    after = ""
    while (page := database.read_snapshot(partial(read_page, after)))[0]:
        after = page[0][-1]["id"]
        yield page


def _get_file_names(image: ImageRecord) -> set[str]:
    """Return the names of the originals and the thumbnail of `image` in the file store."""
    original_names = {upload.token for upload in image.uploads if upload.sha256 and not upload.path}
    return original_names | ({get_thumbnail_name(image.live.token)} if image.live else set())


def _copy_files(source: FileStore, target: FileStore, names: Sequence[str]) -> list[str]:
    """Copy the files `names` from `source` to `target`, and return the names that are missing from `source`."""

    def copy_file(name: str) -> str | None:
        try:
            file = source.open(name)
        except FileNotFoundError:
            return name
        with file:
            target.write(name, file)
        return None

    with ThreadPoolExecutor(8) as executor:
        return list(filter(None, executor.map(copy_file, names)))


def read_manifest(directory: Path) -> Document:
    """Return the backup's manifest. Raises InvalidError if it is incomplete, or SetupError if it is too new."""
    try:
        manifest: Document = json.loads((directory / MANIFEST_NAME).read_bytes())
        has_expected_sizes = all(
            _get_table_path(directory, name).stat().st_size == size for name, size in manifest["bytes"].items()
        )
    except (OSError, ValueError, KeyError) as error:
        raise InvalidError(f"{directory} is not a finished backup: {error}.") from error
    if not has_expected_sizes:
        raise InvalidError(f"The backup in {directory} is damaged: a table's size differs from its manifest.")
    check_version(manifest["version"])
    return manifest


def restore_backup(
    catalog: Catalog, files: FileStore, directory: Path, report_progress: ProgressCallback
) -> BackupSummary:
    """Restore the backup in `directory`, and migrate it. Raises ConflictError unless `catalog` is empty."""
    database, manifest, missing_files, image_count = catalog.database, read_manifest(directory), [], 0
    # A deleted collection counts: the garbage collector would purge the records restored under its uid.
    if database.collections.find_one() or database.dropped.find_one():
        raise ConflictError("This catalog is in use. Restore into a new data directory or database.")
    copy_files = partial(_copy_files, LocalFileStore(directory / "files"), files)
    # Greater than the revision of any index snapshot of these collections, which invalidates all of them.
    revision = time.time_ns() // 1000
    if lineage := manifest.get("lineage"):
        set_lineage(database, lineage)
    for table in (name for name in TABLES if name in manifest["bytes"]):
        with _get_table_path(directory, table).open("rb") as file:
            for documents in batched(
                bson.decode_file_iter(file, database.tables.codec_options), PAGE_SIZE, strict=False
            ):
                match table:
                    case "archives":
                        missing_files += copy_files([archive["token"] for archive in documents])
                    case "images":
                        missing_files += copy_files(
                            [
                                name
                                for document in documents
                                for name in _get_file_names(ImageRecord.model_validate(document))
                            ]
                        )
                        image_count += len(documents)
                        report_progress(image_count, manifest["images"])
                    case "frames":
                        missing_files += copy_files(list_thumbnail_names(documents))
                    case "job_items":
                        _fail_orphaned_items(catalog, documents)
                    case "collections":
                        for collection in documents:
                            ready_count = database.images.count_documents(
                                {"collection": collection["_id"], "status": "ready"}
                            )
                            collection.update(revision=revision, horizon=revision, ready=ready_count)
                database.tables[table].bulk_write(
                    [ReplaceOne({"_id": document["_id"]}, document, upsert=True) for document in documents]
                )
    database.meta.update_one({"_id": "schema"}, {"$set": {"version": manifest["version"]}})
    apply_migrations(database)
    return BackupSummary(len(catalog.collections.list_collections()), manifest["images"], missing_files)


def _fail_orphaned_items(catalog: Catalog, items: Sequence[Document]) -> None:
    """Mark the queued `items` as failed if their image is not in the backup.

    Jobs are copied after images, so an item can refer to an image that was submitted after the images were copied.
    """
    queued_items = {item["_id"]: item for item in items if item["status"] == "queued"}
    for image in catalog.images.find_by_keys([key.partition("-")[2] for key in queued_items]):
        for job_id in image.jobs:
            queued_items.pop(make_item_key(job_id, image.key), None)
    for item in queued_items.values():
        item.update(
            status="failed",
            error="The image was submitted during the backup that was restored. Submit it again.",
            ended_at=get_current_time(),
        )
