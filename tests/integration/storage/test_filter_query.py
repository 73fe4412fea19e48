"""Compares MongoDB filter queries with a reference implementation."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lookalike.domain.filters import parse_filter
from lookalike.domain.records import generate_id
from tests.support.filter_cases import IMAGE_IDS, file_attributes, filters, flatten_image, matches_filter, metadata
from tests.support.image_records import insert_images


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    images=st.dictionaries(st.sampled_from(IMAGE_IDS), st.tuples(metadata, st.none() | file_attributes), min_size=4),
    sources=st.lists(filters, min_size=4, max_size=6),
)
def test_list_images_filter_matches_reference_implementation(catalog, images, sources):
    uid = generate_id()
    insert_images(catalog, uid, images)
    for filter_tree in map(parse_filter, sources):
        expected_ids = {
            image_id
            for image_id, image in images.items()
            if matches_filter(filter_tree, image_id, flatten_image(*image))
        }
        assert {image.id for image in catalog.images.list_images(uid, 100, filter_tree=filter_tree)} == expected_ids
