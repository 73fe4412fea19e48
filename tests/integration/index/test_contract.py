"""What every index backend must do, checked against a model of the collection."""

import json
import random
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings

from lookalike.domain.file_fields import parse_local_time
from lookalike.domain.filters import IdIn, parse_filter
from lookalike_query.index.base import make_row_key
from tests.support import filter_cases
from tests.support.fake_descriptor import create_features
from tests.support.index_harness import ImageSpec, create_specs, get_row_keys, rank_row_keys

PROBE = create_features(1).global_vector.astype(np.float32)
SPECIAL_TEXTS = [
    'a" or key > 0 or "',
    "a' or '1' == '1",
    "a\\",
    "a%",
    "a_",
    "ab",
    "{key}",
    "a]) or (true",
    "😀",
    "a\u2028",
]


@pytest.fixture(params=["local", "milvus"])
def backend_name(request):
    return request.param


@pytest.fixture
def index(harness, open_store, backend_name):
    return harness.open_index(open_store(backend_name))


def assert_selects(view, source, expected_keys):
    """Check each way in which a selection is evaluated."""
    selection = view.select_images(parse_filter(source))
    assert sorted(get_row_keys(view, selection.list_rows())) == sorted(expected_keys), source
    nearest_rows = selection.create_corpus("fake").find_nearest_regions(PROBE, 100)
    assert sorted(get_row_keys(view, nearest_rows)) == sorted(expected_keys), source
    assert selection.is_empty == (not expected_keys)


def test_empty_collection_has_no_rows(harness, index):
    harness.assert_index_matches(index)
    view = harness.get_view(index)
    assert view.select_images().is_empty
    assert (view.find_row("a"), len(view.find_frame_rows("a")), len(view.list_rows())) == (None, 0, 0)


def test_two_replicas_follow_random_changes(harness, index, open_store, backend_name):
    rng, indexes = random.Random(0), [index, harness.open_index(open_store(backend_name))]
    for step in range(40):
        image_id = rng.choice("abcdef")
        match rng.choice(["put", "put", "patch", "delete"]):
            case "patch" if image_id in harness.images:
                harness.set_metadata(image_id, {"step": step})
            case "delete" if image_id in harness.images:
                harness.delete_images(image_id)
            case _:
                harness.put_images({image_id: ImageSpec(step, {"step": step}, rng.choice([1, 1, 3]))})
        if rng.random() < 0.3:
            harness.assert_index_matches(selected_index := rng.choice(indexes))
            view = selected_index.view
            images = view.get_images(view.select_images(parse_filter({"step": {"gte": 0}})).list_rows())
            assert {image.id: json.loads(image.metadata) for image in images} == {
                image_id: spec.metadata for image_id, spec in harness.images.items()
            }
    harness.delete_images(*harness.images)
    harness.assert_index_matches(index)


def test_nearest_rows_are_exact_and_eligible(harness, index):
    harness.put_images(create_specs(range(600)))
    view, features = harness.get_view(index), harness.get_expected_features()
    excluded_ids = rank_row_keys(features, PROBE, "global")[:10]
    selection = view.select_images(parse_filter({"parity": 1}), [*excluded_ids, "unknown"])
    eligible = {key: item for key, item in features.items() if int(key) % 2 and key not in excluded_ids}
    corpus = selection.create_corpus("fake")
    for count in (0, 1, 40, 1000):
        assert get_row_keys(view, corpus.find_nearest(PROBE, count)) == rank_row_keys(eligible, PROBE, "global")[:count]
        rows = corpus.find_nearest_regions(PROBE, count)
        assert get_row_keys(view, rows) == rank_row_keys(eligible, PROBE, "regions")[:count]
    assert corpus.size == 600
    batch = corpus.get_features(rows)
    np.testing.assert_array_equal(corpus.get_global_vectors(rows), batch.global_vectors)
    for position, row_key in enumerate(get_row_keys(view, rows)):
        for name in ("global_vector", "region_vectors", "boxes"):
            np.testing.assert_array_equal(getattr(batch[position], name), getattr(features[row_key], name))


def test_frames_and_figures_are_rows_of_their_image(harness, index):
    harness.put_images({"book": ImageSpec(1, page_count=3), "copy": ImageSpec(1, page_count=3), "photo": ImageSpec(2)})
    view = harness.get_view(index)
    row_keys = [make_row_key("book", *address) for address in ((0, 0), (1, 0), (1, 1), (2, 0), (2, 1))]
    assert get_row_keys(view, view.find_frame_rows("book")) == row_keys
    figure = view.get_image(view.find_frame_rows("book")[2])
    assert (figure.frame, figure.figure, figure.figure_rect, figure.width) == (1, 1, [1, 2, 30, 40], 300)
    assert (view.get_id(view.find_row("copy", 2)), view.find_row("copy", 3)) == (make_row_key("copy", 2), None)
    selection = view.select_images(excluded_ids=["copy", row_keys[1]]).exclude_rows([view.find_row("book")])
    assert sorted(get_row_keys(view, selection.list_rows())) == [*row_keys[2:], "photo"]
    assert sorted(get_row_keys(view, selection.find_rows_by_hash(f"{1:064x}", 2))) == row_keys[3:]
    assert sorted(get_row_keys(view, selection.select_images(IdIn(("book", "copy", "x"))).list_rows())) == row_keys[2:]
    assert sorted(get_row_keys(view, view.list_rows())) == sorted(harness.get_expected_features())


def test_rows_stay_readable_after_their_images_change(harness, index):
    harness.put_images(create_specs(range(3)))
    view, features = harness.get_view(index), harness.get_expected_features()
    corpus = view.select_images().create_corpus("fake")
    rows = corpus.find_nearest(PROBE, 3)
    harness.delete_images("0")
    harness.put_images({"1": ImageSpec(7, {"parity": "new"})})
    harness.assert_index_matches(index)
    for image, vector in zip(view.get_images(rows), corpus.get_global_vectors(rows), strict=True):
        assert json.loads(image.metadata) == {"parity": int(image.id) % 2}
        np.testing.assert_array_equal(vector, features[image.id].global_vector)


def test_filters_match_reference_implementation(harness, index):
    rng, field_values = random.Random(0), {}
    for seed, image_id in enumerate(filter_cases.IMAGE_IDS):
        values = [rng.sample(filter_cases.VALUES, rng.choice([0, 1, 1, 4])) for _ in range(3)]
        metadata = {"a": [*values[0], {"b": values[1]}][: rng.randint(1, 5)], "b": values[2], "$width": 640}
        attributes = {name: rng.choice(choices) for name, choices in filter_cases.FILE_VALUES.items()}
        if seed % 3:
            attributes["local_time"] = parse_local_time(attributes["taken_at"])
        else:
            attributes = {name: attributes[name] for name in ("width", "height", "sha256")}
        harness.put_images({image_id: ImageSpec(seed, metadata, attributes=attributes)})
        field_values[image_id] = filter_cases.flatten_image(metadata, attributes)

    @hypothesis_settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(filter_cases.filters)
    def check_filter(source):
        tree = parse_filter(source)
        expected_ids = [
            name for name, values in field_values.items() if filter_cases.matches_filter(tree, name, values)
        ]
        assert_selects(harness.get_view(index), source, expected_ids)

    check_filter()


def test_range_needs_one_value_inside_it(harness, index):
    sizes = {"around": [1, 9], "inside": [1, 5, 9], "edge": 4, "zero": -0.0, "huge": 10**400, "text": "5", "none": None}
    harness.put_images({name: ImageSpec(seed, {"size": size}) for seed, (name, size) in enumerate(sizes.items())})
    view = harness.get_view(index)
    for bounds, expected_ids in (
        ({"gte": 4, "lte": 6}, {"inside", "edge"}),
        ({"gt": 4, "lt": 6}, {"inside"}),
        ({"gte": 0, "lte": 0}, {"zero"}),
        ({"gt": 1e308}, {"huge"}),
        ({"gt": 6, "lt": 4}, set()),
    ):
        assert_selects(view, {"size": bounds}, expected_ids)
        assert_selects(view, {"size": {"not": bounds}}, sizes.keys() - expected_ids)


def test_text_in_a_filter_is_never_syntax(harness, index):
    harness.put_images({text: ImageSpec(seed, {text: text}) for seed, text in enumerate(SPECIAL_TEXTS)})
    view = harness.get_view(index)
    for text in SPECIAL_TEXTS:
        assert_selects(view, {text: text, "$id": {"prefix": text}, "$or": [{"$id": text}]}, [text])
        assert len(view.select_images(excluded_ids=[text]).list_rows()) == len(SPECIAL_TEXTS) - 1


def test_largest_ids_metadata_and_filters_work(harness, index):
    long_id = "😀" * 600
    many_fields = {f"f{number}": number for number in range(1200)}
    harness.put_images({long_id: ImageSpec(1, {"n": list(range(5000))}), "b": ImageSpec(2, many_fields)})
    harness.put_images({"c": ImageSpec(3, {"n": -1})})
    view = harness.get_view(index)
    assert_selects(view, {"n": {"in": list(range(4999, 14_999))}}, [long_id])
    assert_selects(view, {"f1199": {"gt": 1000}}, ["b"])
    assert_selects(view, {"n": {"not": 4000}, "f7": None}, ["c"])
    assert_selects(view, {"$id": {"prefix": long_id}}, [long_id])


def test_reopened_index_catches_up_past_purged_tombstones(harness, open_store, backend_name, catalog):
    harness.put_images(create_specs(range(5)))
    store = open_store(backend_name)
    harness.assert_index_matches(index := harness.open_index(store))
    index.flush_index(is_closing=True)
    harness.delete_images("0", "1")
    catalog.entries.purge_tombstones(timedelta(0))
    harness.put_images(create_specs([9]))
    harness.assert_index_matches(harness.open_index(store))
