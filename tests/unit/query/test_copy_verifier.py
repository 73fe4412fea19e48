"""The keypoint cache."""

from types import SimpleNamespace

import pytest

from lookalike_query.copies.verifier import CopyVerifier
from lookalike_query.index.base import IndexedImage
from tests.support.transforms import encode_jpeg, load_photo, resize_pixels


@pytest.mark.parametrize("change", [{"generation": 2}, {"sha256": "other"}, {"width": 7}])
def test_load_input_recomputes_keypoints_after_reindex_rewrites_thumbnail(change):
    thumbnails = [encode_jpeg(resize_pixels(load_photo("coffee"), *size)) for size in ((300, 200), (200, 300))]
    verifier = CopyVerifier(SimpleNamespace(read=lambda _: thumbnails.pop(0)), None, 10)
    image = IndexedImage("id", "token", "hash", 300, 200, 1, "{}", generation=1)
    assert verifier.load_input(image).features is verifier.load_input(image).features
    assert verifier.load_input(image._replace(**change)).features.keypoints.size == (200, 300)
