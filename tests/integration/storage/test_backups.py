"""Backup and restore of a catalog and its file store."""

import json
from contextlib import closing

import pytest

from lookalike.domain.records import FailedReplacement, Provenance, get_thumbnail_name
from lookalike.errors import ConflictError, InvalidError, SetupError
from lookalike.storage.backups import create_backup, restore_backup
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.local import LocalFileStore
from lookalike.storage.garbage_collection import GarbageCollector
from tests.support.images import create_image


def ignore_progress(*_):
    pass


@pytest.fixture
def restore_target(settings, tmp_path):
    """An empty catalog and an empty file store."""
    with closing(
        Catalog(settings.model_copy(update={"mongodb_database": f"{settings.mongodb_database}-2"}))
    ) as target_catalog:
        yield target_catalog, LocalFileStore(tmp_path / "other")


def add_images_with_thumbnails(catalog_builder, files):
    catalog_builder.add_images(files)
    for image in catalog_builder.catalog.images.find_by_ids(catalog_builder.uid, files).values():
        catalog_builder.files.write(get_thumbnail_name(image.live.token), b"thumbnail")


def test_images_modified_during_backup_are_restored_consistently(
    catalog, catalog_builder, restore_target, tmp_path, monkeypatch
):
    monkeypatch.setattr("lookalike.storage.backups.PAGE_SIZE", 2)
    add_images_with_thumbnails(catalog_builder, {name: create_image(seed) for seed, name in enumerate("abcdef")})

    def modify_collection(copied_count, _):
        if copied_count == 2:
            catalog_builder.delete_images("a", "c")
            add_images_with_thumbnails(catalog_builder, {"b": create_image(11), "d": create_image(13)})
            catalog_builder.queue_images({"e": create_image(14), "g": create_image(16)})
            GarbageCollector(catalog, catalog_builder.files).process_deletion_queue()

    assert not create_backup(catalog, catalog_builder.files, tmp_path / "backup", modify_collection).missing_files
    target_catalog, files = restore_target
    assert not restore_backup(target_catalog, files, tmp_path / "backup", ignore_progress).missing_files
    searchable_files = {
        entry.id: files.read(entry.upload.token)
        for entry in target_catalog.entries.iterate_since(catalog_builder.uid, 1, 0)
    }
    assert searchable_files == {
        "a": create_image(0),
        "b": create_image(1),
        "d": create_image(13),
        "e": create_image(4),
        "f": create_image(5),
    }
    assert target_catalog.collections.count_images(catalog_builder.uid).model_dump() == {
        "queued": 2,
        "ready": 4,
        "failed": 0,
    }
    assert {document["id"] for document in target_catalog.leases["extract"].acquire_lease(10).documents} == {"e", "g"}
    assert target_catalog.collections.get_by_uid(catalog_builder.uid).horizon > catalog_builder.record.revision, (
        "Index snapshots must be invalidated."
    )


def test_backup_and_restore_reject_nonempty_target_and_damaged_or_newer_backup(
    catalog, catalog_builder, restore_target, tmp_path
):
    add_images_with_thumbnails(catalog_builder, {"a": create_image(1)})
    create_backup(catalog, catalog_builder.files, directory := tmp_path / "backup", ignore_progress)
    with pytest.raises(ConflictError, match="not empty"):
        create_backup(catalog, catalog_builder.files, directory, ignore_progress)
    with pytest.raises(ConflictError, match="in use"):
        restore_backup(catalog, catalog_builder.files, directory, ignore_progress)
    manifest_path = directory / "manifest.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"version": 1000}))
    with pytest.raises(SetupError, match="Upgrade"):
        restore_backup(*restore_target, directory, ignore_progress)
    (directory / "catalogue" / "entries.bson").write_bytes(b"")
    with pytest.raises(InvalidError, match="damaged"):
        restore_backup(*restore_target, directory, ignore_progress)
    manifest_path.unlink()
    with pytest.raises(InvalidError, match="not a finished backup"):
        restore_backup(*restore_target, directory, ignore_progress)


def test_backup_includes_file_of_failed_replacement(catalog, catalog_builder, tmp_path):
    catalog_builder.add_images({"a": create_image(1)})
    image = catalog.images.get_image(catalog_builder.uid, "a")
    upload = image.upload.copy_with(token=f"{image.upload.token}-failed")
    catalog_builder.files.write(upload.token, b"truncated")
    failure = FailedReplacement(upload=upload, provenance=Provenance(), error="The file is truncated.")
    catalog.database.images.update_one({"_id": image.key}, {"$set": {"failed_replacement": failure.model_dump()}})
    create_backup(catalog, catalog_builder.files, tmp_path / "backup", ignore_progress)
    assert LocalFileStore(tmp_path / "backup/files").read(upload.token) == b"truncated"
