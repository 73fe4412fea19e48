"""The steps of `Client.add` that need no server: EXIF reading, batching and metadata patches."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike.client.upload.batches import group_into_batches
from lookalike.client.upload.change_detection import PreparedUpload
from lookalike.client.upload.exif import read_capture_tags
from lookalike.domain.metadata import apply_merge_patch, create_merge_patch
from tests.support.exif import create_photo

JSON_KEYS = st.sampled_from("abc")
JSON_OBJECTS = st.dictionaries(
    JSON_KEYS, st.recursive(st.sampled_from([0, 1, True, "", [1]]), lambda values: st.dictionaries(JSON_KEYS, values))
)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_read_capture_tags_supports_each_container_and_tolerates_corruption(image_format):
    data = create_photo(1, "2024:05:01 10:00:00", image_format)
    assert read_capture_tags(data) == ["", "X100", "", "2024:05:01 10:00:00"]
    for index in range(min(len(data), 500)):
        assert len(read_capture_tags(data[:index])) == 4
        assert len(read_capture_tags(data[:index] + b"\xff" + data[index + 1 :])) == 4


@pytest.mark.parametrize(("sizes_mb", "expected_lengths"), [([0.1] * 70, [32, 32, 6]), ([20, 10, 90, 1, 1], [2, 1, 2])])
def test_group_into_batches_limits_file_count_and_bytes(sizes_mb, expected_lengths):
    uploads = [PreparedUpload(None, b"", int(size_mb * 1e6)) for size_mb in sizes_mb]
    assert [len(batch) for batch in group_into_batches(uploads)] == expected_lengths


@settings(max_examples=100, derandomize=True, deadline=None)
@given(JSON_OBJECTS, JSON_OBJECTS)
def test_merge_patch_transforms_source_into_target(source, target):
    assert apply_merge_patch(source, create_merge_patch(source, target)) == target
    assert create_merge_patch(target, target) == {}
