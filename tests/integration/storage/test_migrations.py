"""Migrations of the stored format."""

import json

import pytest

from lookalike.domain.filters import parse_filter
from lookalike.domain.records import ImageSubmission, Upload
from lookalike.errors import SetupError
from lookalike.models import NewKey
from lookalike.storage.catalog import Catalog
from lookalike.storage.filter_query import compile_filter
from lookalike.storage.migrations import MIGRATIONS, apply_migrations, get_stored_version
from tests.support.images import create_image


def test_migrations_are_idempotent_and_preserve_data(catalog, catalog_builder):
    catalog_builder.add_images({"a": create_image(1)})
    expected_image = catalog.images.get_image(catalog_builder.uid, "a")
    catalog.database.meta.delete_one({"_id": "schema"})
    apply_migrations(catalog.database)
    assert get_stored_version(catalog.database) == len(MIGRATIONS)
    assert catalog.images.get_image(catalog_builder.uid, "a") == expected_image


def test_interrupted_migration_resumes_without_repeating_earlier_migrations(catalog):
    calls = []

    def fail_first_call(_):
        calls.append("failing")
        if calls.count("failing") == 1:
            raise ConnectionError

    migrations = [*MIGRATIONS, lambda _: calls.append("succeeding"), fail_first_call]
    with pytest.raises(ConnectionError):
        apply_migrations(catalog.database, migrations)
    apply_migrations(catalog.database, migrations)
    assert (calls, get_stored_version(catalog.database)) == (["succeeding", "failing", "failing"], len(migrations))


def test_catalog_rejects_newer_format_version(catalog, settings):
    apply_migrations(catalog.database, [*MIGRATIONS, lambda _: None])
    with pytest.raises(SetupError, match="Upgrade Lookalike"):
        Catalog(settings)


@pytest.mark.parametrize(
    "filter_source", [{"price": {"gte": 7, "lt": 8}}, {"day": {"gte": "2007-01-01", "lt": "2008-01-01"}}]
)
def test_version_1_migration_adds_indexes_for_range_filters(catalog, catalog_builder, filter_source):
    database, upload = catalog.database, Upload(token="none", path="/none")
    for name in ("facts.field_1_facts.number_1", "facts.field_1_facts.time_1"):
        database.images.drop_index(name)
    database.meta.update_one({"_id": "schema"}, {"$set": {"version": 1}})
    metadata_by_id = {str(index): json.dumps({"price": index, "day": f"{2000 + index}-06-01"}) for index in range(200)}
    catalog.images.accept_submissions(
        catalog_builder.uid, [ImageSubmission(name, upload, metadata=text) for name, text in metadata_by_id.items()]
    )
    apply_migrations(database)
    images = catalog.images.list_images(catalog_builder.uid, 10, filter_tree=parse_filter(filter_source))
    assert [image.id for image in images] == ["7"]
    cursor = database.images.find(
        {"collection": catalog_builder.uid} | compile_filter(parse_filter(filter_source)), sort=["id"], limit=10
    )
    assert cursor.explain()["executionStats"]["totalDocsExamined"] == 1


def test_version_2_image_with_a_failed_replacement_becomes_ready(catalog, catalog_builder):
    catalog_builder.add_images({"a": create_image(1)})
    live_upload = catalog.images.get_image(catalog_builder.uid, "a").live
    failure = {"status": "failed", "error": "Truncated.", "version": "2", "upload": {"token": "replacement"}}
    catalog.database.images.update_one({}, {"$set": failure})
    catalog.database.collections.update_one({}, {"$set": {"ready": 0}})
    for _ in range(2):
        catalog.database.meta.update_one({"_id": "schema"}, {"$set": {"version": 2}})
        apply_migrations(catalog.database)
    image = catalog.images.get_image(catalog_builder.uid, "a")
    assert (image.status, image.upload, image.version, catalog_builder.record.ready) == ("ready", live_upload, None, 1)
    assert (image.failed_replacement.error, image.tokens) == ("Truncated.", {live_upload.token, "replacement"})


def test_version_2_sign_in_keys_get_expiration_time(catalog):
    for name in ("page", "backend"):
        catalog.keys.create_key(NewKey(role="admin", name=name))
    catalog.database.keys.update_many({}, {"$unset": {"issuers": "", "expires_at": ""}})
    catalog.database.meta.update_one({"_id": "schema"}, {"$set": {"version": 2}})
    apply_migrations(catalog.database)
    assert [key.name for key in catalog.keys.list_keys() if key.expires_at] == ["page"]


@pytest.mark.parametrize(("names", "expected"), [(["regions", "sectors", "wavelet"], True), (["regions"], False)])
def test_version_2_collection_with_former_defaults_uses_default_descriptors(catalog, names, expected):
    active = {"number": 1, "detail": "normal", "descriptors": {name: {} for name in names}}
    catalog.database.collections.insert_one({"_id": "uid", "name": "name", "active": active})
    catalog.database.meta.update_one({"_id": "schema"}, {"$set": {"version": 2}})
    apply_migrations(catalog.database)
    collection = catalog.collections.get_by_uid("uid")
    assert (collection.active.uses_default_descriptors, collection.building) == (expected, None)
