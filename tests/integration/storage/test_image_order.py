"""Paging through the image list in each order."""

import random
from typing import get_args

import pytest

from lookalike.domain.filters import parse_filter
from lookalike.domain.records import ImageSubmission, Upload
from lookalike.errors import InvalidError
from lookalike.models import ImageSort
from lookalike.storage.filter_query import compile_filter
from lookalike.storage.image_order import ImageOrder
from lookalike.storage.migrations import apply_migrations
from tests.support.image_records import START_TIME, insert_images

UID = "uid"
ORDERS = [ImageOrder.from_sort(sort) for sort in get_args(ImageSort.__value__)]
TIMES = ["1826-06-01T12:00:00", "1970-01-01T00:00:00", "2024-05-01T09:00:00-08:00", "2024-05-01T10:00:00+14:00"]


def insert_random_images(catalog, count):
    """Insert images with many ties and missing capture times, and return their (metadata, attributes) by id."""
    rng = random.Random(0)
    choices = [None, {"format": "png"}, *({"format": "jpeg", "taken_at": time} for time in TIMES)]
    images = {f"{rng.random():.9f}|写": ({"even": index % 2 == 0}, rng.choice(choices)) for index in range(count)}
    insert_images(catalog, UID, images)
    return images


def list_all_ids(catalog, order, limit, source):
    ids, cursor = [], ""
    while page := catalog.images.list_images(UID, limit, cursor, filter_tree=parse_filter(source), order=order):
        ids += [image.id for image in page]
        cursor = order.create_cursor(page[-1])
    return ids


def test_pages_contain_each_image_once_in_order_with_missing_values_last(catalog):
    images = insert_random_images(catalog, 40)
    values_by_field = {
        "id": {image_id: image_id for image_id in images},
        "added_at": {image_id: index // 3 for index, image_id in enumerate(images)},
        "$taken_at": {image_id: (attributes or {}).get("taken_at") for image_id, (_, attributes) in images.items()},
    }
    for order in ORDERS:
        values = values_by_field[order.field]
        ids = sorted(images, reverse=order.is_descending)
        present_ids = [image_id for image_id in ids if values[image_id] is not None]
        expected_ids = sorted(present_ids, key=values.get, reverse=order.is_descending)
        expected_ids += [image_id for image_id in ids if values[image_id] is None]
        for limit in (1, 7, 100):
            assert list_all_ids(catalog, order, limit, {}) == expected_ids
        even_ids = [image_id for image_id in expected_ids if images[image_id][0]["even"]]
        assert list_all_ids(catalog, order, 3, {"even": True}) == even_ids


def test_page_and_selective_file_filter_read_only_their_own_records(catalog):
    def count_examined(query, order):
        cursor = catalog.database.images.find({"collection": UID} | query, sort=order.sort_keys, limit=5)
        statistics = cursor.explain()["executionStats"]
        return max(statistics["totalDocsExamined"], statistics["totalKeysExamined"])

    insert_random_images(catalog, 600)
    insert_images(catalog, UID, {"rare": ({}, {"camera": "X100", "sha256": "ab", "taken_at": "2000-01-01T10:00:00"})})
    for order in ORDERS:
        images = catalog.images.list_images(UID, 1000, order=order)
        for cursor in ("", order.create_cursor(images[100]), order.create_cursor(images[-50])):
            assert max(count_examined(query, order) for query in order.iterate_ranges(cursor)) <= 10
    for source in ({"$camera": "X100"}, {"$sha256": "ab"}, {"$taken_at": "2000-01-01"}):
        assert count_examined(compile_filter(parse_filter(source)), ORDERS[0]) <= 2


@pytest.mark.parametrize("cursor", ["a.jpg", "-added_at|2024-01-01|a", "added_at||a", "added_at|0001-01-01T00:00+14|a"])
def test_cursor_of_another_order_is_rejected(cursor):
    with pytest.raises(InvalidError, match="same `sort`"):
        list(ImageOrder("added_at").iterate_ranges(cursor))


def test_time_of_arrival_is_set_by_migration_and_unchanged_by_patch_or_replacement(catalog, catalog_builder):
    uid = catalog_builder.uid
    insert_images(catalog, uid, {"a": ({}, {"sha256": "ab"})})
    catalog.database.images.update_many({}, {"$unset": {"added_at": ""}})
    catalog.database.meta.update_one({"_id": "schema"}, {"$set": {"version": 3}})
    apply_migrations(catalog.database)
    assert catalog.database.images.find_one()["added_at"] == START_TIME
    catalog.images.patch_metadata(uid, "a", lambda _: '{"a":1}')
    catalog.images.accept_submissions(uid, [ImageSubmission("a", Upload(token="new", path="/new"))])
    image = catalog.images.get_image(uid, "a")
    assert image.added_at == START_TIME < image.updated_at
