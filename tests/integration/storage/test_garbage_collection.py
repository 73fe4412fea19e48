"""Garbage collection removes unreferenced files and records, and no others."""

from datetime import timedelta

import pytest

from lookalike.domain.records import generate_token, make_image_key
from lookalike.storage.garbage_collection import GarbageCollector, pause_removals
from tests.support.catalog_builder import CatalogBuilder
from tests.support.images import create_image


@pytest.fixture
def collector(catalog, catalog_builder, monkeypatch):
    monkeypatch.setattr("lookalike.storage.repositories.deletion_queue.DELETION_DELAY", timedelta())
    return GarbageCollector(catalog, catalog_builder.files)


def read_file_contents(catalog_builder):
    return {catalog_builder.files.read(name) for name, _ in catalog_builder.files.list_files()}


def test_replaced_file_is_removed_only_after_replacement_is_ready(catalog_builder, collector):
    catalog_builder.add_images({"a": create_image(1)})
    catalog_builder.queue_images({"a": create_image(2)})
    catalog_builder.queue_images({"a": create_image(3)})
    collector.process_deletion_queue()
    assert read_file_contents(catalog_builder) == {create_image(1), create_image(3)}
    catalog_builder.process_stage("extract")
    collector.process_deletion_queue()
    assert read_file_contents(catalog_builder) == {create_image(3)}


def test_deleting_image_retains_other_image_with_same_bytes(catalog, catalog_builder, collector):
    catalog_builder.add_images({"a": create_image(1), "b": create_image(1)})
    catalog_builder.delete_images("a")
    collector.process_deletion_queue()
    assert [name for name, _ in catalog_builder.files.list_files()] == [
        catalog.images.get_image(catalog_builder.uid, "b").upload.token
    ]
    assert [entry.id for entry in catalog.entries.iterate_since(catalog_builder.uid, 1, 0) if entry.features] == ["b"]


def test_pause_removals_suspends_garbage_collection(catalog, catalog_builder, collector):
    catalog_builder.add_images({"a": create_image(1)})
    with pause_removals(catalog.database):
        catalog_builder.delete_images("a")
        catalog.collections.delete_collection(catalog_builder.record)
        collector.process_deletion_queue()
        collector.purge_collections()
        assert read_file_contents(catalog_builder) == {create_image(1)}
    collector.process_deletion_queue()
    assert not read_file_contents(catalog_builder)


def test_orphaned_file_is_removed_after_grace_period(catalog_builder, collector):
    catalog_builder.add_images({"a": create_image(1)})
    catalog_builder.files.write(
        generate_token(catalog_builder.uid, make_image_key(catalog_builder.uid, "a")), b"orphan"
    )
    catalog_builder.files.write("other-catalog/file", b"foreign")
    collector.remove_orphans()
    assert b"orphan" in read_file_contents(catalog_builder)
    collector.remove_orphans(timedelta(seconds=-1))
    assert read_file_contents(catalog_builder) == {create_image(1), b"foreign"}


def test_purge_collections_removes_only_data_of_deleted_collection(catalog, settings, catalog_builder, collector):
    other_builder = CatalogBuilder(catalog, settings, "other")
    catalog_builder.add_images({"a": create_image(1)})
    other_builder.add_images({"a": create_image(2)})
    catalog.collections.delete_collection(catalog_builder.record)
    collector.purge_collections()
    tables = catalog.database.tables
    assert not [
        name for name in tables.list_collection_names() if tables[name].find_one({"collection": catalog_builder.uid})
    ]
    assert (read_file_contents(catalog_builder), catalog.images.get_image(other_builder.uid, "a").status) == (
        {create_image(2)},
        "ready",
    )
