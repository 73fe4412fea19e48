"""Deleting duplicates, and stored groups after their images have changed."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256

import pytest

from lookalike.errors import ConflictError, TooLargeError
from lookalike.ingestion.deduplication import delete_duplicates, resolve_group
from lookalike.models import DuplicateDeletion
from tests.support.images import create_image

FILES = {"original": create_image(1), "identical": create_image(1), "smaller": create_image(2), "edit": create_image(3)}
RELATIONS = {"original": "keep", "identical": "identical", "smaller": "same", "edit": "partial"}


def acquire_run_lease(catalog_builder):
    catalog_builder.catalog.duplicates.start_run(catalog_builder.record)
    lease = catalog_builder.catalog.leases["duplicates"].acquire_lease()
    catalog_builder.catalog.duplicates.record_start(lease)
    return lease


def store_group(catalog_builder, metadata=None, fields=("token", "sha256")):
    """Add `FILES`, and store them as one group whose members have the upload `fields`."""
    catalog_builder.add_images(FILES, metadata)
    images = catalog_builder.catalog.images.find_by_ids(catalog_builder.uid, FILES)
    group = [
        {"id": name, "relation": relation} | images[name].upload.model_dump(include=set(fields))
        for name, relation in RELATIONS.items()
    ]
    catalog_builder.catalog.duplicates.finish_run(acquire_run_lease(catalog_builder), len(FILES), [group])


def get_relations(catalog_builder):
    [members] = catalog_builder.catalog.duplicates.list_groups(catalog_builder.uid, 0, 10)
    return {image.id: relation for image, relation in resolve_group(members, get_images(catalog_builder))}


def get_images(catalog_builder):
    return catalog_builder.catalog.images.find_by_ids(catalog_builder.uid, FILES)


@pytest.fixture
def delete_images(catalog_builder, settings):
    def send_request(keep_id, *image_ids, **options):
        retained_version, *images = (
            {"id": name, "sha256": sha256(FILES[name]).hexdigest()} for name in (keep_id, *image_ids)
        )
        request = DuplicateDeletion(keep=retained_version, images=images, **options)
        return delete_duplicates(catalog_builder.catalog, catalog_builder.files, settings, catalog_builder.uid, request)

    return send_request


def test_deletion_moves_metadata_to_the_kept_image_and_its_entry(catalog_builder, delete_images):
    store_group(catalog_builder, {"identical": {"sku": 7, "size": {"width": 1}}, "smaller": {"size": {"height": 2}}})
    expected = {"sku": 7, "size": {"width": 1, "height": 2}}
    assert delete_images("original", "identical", "smaller").metadata == expected
    assert (get_images(catalog_builder).keys(), catalog_builder.record.ready) == ({"original", "edit"}, 2)
    entries = {entry.id: entry for entry in catalog_builder.catalog.entries.iterate_since(catalog_builder.uid, 1, 0)}
    assert (json.loads(entries["original"].metadata), entries["smaller"].upload) == (expected, None)


def test_metadata_conflict_must_be_accepted_with_its_current_values(catalog_builder, delete_images):
    store_group(catalog_builder, {"original": {"price": 1}, "identical": {"price": 2}})
    conflicts = delete_images("original", "identical", dry_run=True).metadata_conflicts
    assert [(conflict.field, conflict.value, conflict.kept_value) for conflict in conflicts] == [("price", 2, 1)]
    for accepted_conflicts in ([], [conflicts[0].model_copy(update={"value": 3})]):
        with pytest.raises(ConflictError, match="price"):
            delete_images("original", "identical", accepted_conflicts=accepted_conflicts)
    assert delete_images("original", "identical", accepted_conflicts=conflicts).deleted == ["identical"]


def test_merged_metadata_over_the_limit_deletes_nothing(catalog_builder, delete_images):
    store_group(catalog_builder, {"original": {"a": "x" * 10_000}, "identical": {"b": "x" * 10_000}})
    with pytest.raises(TooLargeError):
        delete_images("original", "identical")
    assert get_images(catalog_builder).keys() == FILES.keys()


CHANGES = {
    "kept image deleted": lambda catalog_builder: catalog_builder.delete_images("original"),
    "kept image replaced": lambda catalog_builder: catalog_builder.add_images({"original": create_image(9)}),
    "duplicate replaced": lambda catalog_builder: catalog_builder.add_images({"smaller": create_image(9)}),
    "replacement queued": lambda catalog_builder: catalog_builder.queue_images({"smaller": create_image(9)}),
    "kept file missing": lambda catalog_builder: catalog_builder.files.remove_files(
        [get_images(catalog_builder)["original"].upload.token]
    ),
    "kept file modified": lambda catalog_builder: catalog_builder.files.write(
        get_images(catalog_builder)["original"].upload.token, create_image(9)
    ),
}


@pytest.mark.parametrize("change_name", CHANGES)
def test_stale_request_deletes_nothing(catalog_builder, delete_images, change_name):
    store_group(catalog_builder)
    CHANGES[change_name](catalog_builder)
    with pytest.raises(ConflictError):
        delete_images("original", "identical", "smaller")
    assert get_images(catalog_builder).keys() >= {"identical", "smaller"}


@pytest.mark.parametrize(("keep_id", "image_id"), [("original", "edit"), ("smaller", "original"), ("edit", "smaller")])
def test_deletion_requires_a_verdict_in_that_direction(catalog_builder, delete_images, keep_id, image_id):
    store_group(catalog_builder)
    with pytest.raises(ConflictError, match="not known"):
        delete_images(keep_id, image_id)


def test_same_verdict_without_hashes_permits_no_deletion(catalog_builder, delete_images):
    store_group(catalog_builder, fields=["token"])
    assert get_relations(catalog_builder) == RELATIONS | {"smaller": "partial"}
    with pytest.raises(ConflictError, match="not known"):
        delete_images("original", "smaller")


def test_opposite_concurrent_requests_leave_one_image(catalog_builder, delete_images):
    def try_deletion(ids):
        with suppress(ConflictError):
            delete_images(*ids)

    for _ in range(5):
        catalog_builder.add_images(FILES)
        with ThreadPoolExecutor(2) as executor:
            list(executor.map(try_deletion, [("original", "identical"), ("identical", "original")]))
        assert len(get_images(catalog_builder).keys() & {"original", "identical"}) == 1


def test_group_selects_another_image_to_keep_after_a_deletion(catalog_builder):
    store_group(catalog_builder)
    catalog_builder.delete_images("original")
    assert get_relations(catalog_builder) == {"identical": "keep", "smaller": "same", "edit": "partial"}
    catalog_builder.delete_images("identical")
    assert get_relations(catalog_builder) == {"smaller": "keep", "edit": "partial"}


def test_failed_run_reports_its_error_and_keeps_the_previous_groups(catalog_builder):
    store_group(catalog_builder)
    catalog_builder.catalog.duplicates.fail_run(acquire_run_lease(catalog_builder), len(FILES), "Out of memory.")
    assert catalog_builder.catalog.duplicates.find_latest_job(catalog_builder.uid).error == "Out of memory."
    assert get_relations(catalog_builder) == RELATIONS


def test_images_queued_or_indexed_after_a_run_count_as_unchecked(catalog_builder):
    store_group(catalog_builder)
    assert catalog_builder.catalog.duplicates.count_unchecked(catalog_builder.uid) == 0
    catalog_builder.add_images({"later": create_image(4)})
    catalog_builder.queue_images({"queued": create_image(5)})
    assert catalog_builder.catalog.duplicates.count_unchecked(catalog_builder.uid) == 2
