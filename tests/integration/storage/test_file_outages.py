"""A local file store that is new, missing or unmounted."""

import shutil

import pytest

from lookalike.errors import UnavailableError
from lookalike.storage.files.factory import open_file_store
from lookalike.storage.garbage_collection import GarbageCollector
from tests.support.file_store import assert_outage
from tests.support.images import create_image


@pytest.mark.parametrize("has_mount_point", [False, True])
def test_unmounted_directory_is_an_outage_even_after_a_restart(catalog_builder, catalog, settings, has_mount_point):
    catalog_builder.add_images({"a": create_image(1), "b": create_image(2)})
    catalog_builder.delete_images("b")
    catalog.database.trash.update_many(
        {}, {"$set": {"due": catalog.images.get_image(catalog_builder.uid, "a").updated_at}}
    )
    root = settings.data / "files"
    moved_root = root.rename(settings.data / "disk")
    if has_mount_point:
        (root / "lost+found").mkdir(parents=True)

    assert_outage(catalog_builder.files)
    reopened_files = open_file_store(settings)
    assert_outage(reopened_files)
    with pytest.raises(UnavailableError):
        list(reopened_files.list_files())
    with pytest.raises(UnavailableError):
        GarbageCollector(catalog, reopened_files).process_deletion_queue()

    shutil.rmtree(root, ignore_errors=True)
    moved_root.rename(root)
    GarbageCollector(catalog, reopened_files).process_deletion_queue()
    assert [reopened_files.read(name) for name, _ in reopened_files.list_files()] == [create_image(1)]


def test_new_installation_is_empty_and_writable(settings):
    files = open_file_store(settings)
    assert not list(files.list_files())
    with pytest.raises(FileNotFoundError):
        files.read("a/b")
    files.write("a/b", b"content")
    assert open_file_store(settings).read("a/b") == b"content"


def test_directory_without_a_marker_opens_and_stays_available_when_emptied(catalog_builder, settings):
    catalog_builder.add_images({"a": create_image(1)})
    (settings.data / "files" / "lookalike.store").unlink()
    files = open_file_store(settings)
    assert [files.read(name) for name, _ in files.list_files()] == [create_image(1)]
    files.remove_directory(catalog_builder.uid)
    assert not list(files.list_files())
