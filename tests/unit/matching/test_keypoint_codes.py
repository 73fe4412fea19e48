"""The stored form of keypoints."""

from dataclasses import replace

import numpy as np
import pytest

from lookalike.matching.keypoint_codes import (
    CANVAS_SIDE,
    compute_distances,
    decode_keypoints,
    encode_keypoints,
    read_codes,
)
from lookalike.matching.keypoints import Keypoints, detect_keypoints
from lookalike.matching.verification import count_inliers
from tests.support.transforms import load_photo


def load_coded_keypoints(pixels):
    keypoints = detect_keypoints(np.ascontiguousarray(pixels), 350)
    return decode_keypoints(encode_keypoints(keypoints), *keypoints.size)


def test_stored_format_is_unchanged():
    descriptors = (np.arange(128).reshape(2, 1, 64) * 37 % 41 - 10).astype(np.int8)
    keypoints = Keypoints((400, 300), np.complex64([100 + 250j]), np.complex64([-1 + 3j]), *descriptors)
    assert encode_keypoints(keypoints).tobytes().hex() == "1c4018f7f2bfa94141"


def test_decoding_restores_geometry_within_one_step():
    keypoints = detect_keypoints(load_photo("coffee", CANVAS_SIDE), 350)
    decoded = decode_keypoints(encode_keypoints(keypoints), *keypoints.size)
    assert decoded.size == keypoints.size
    assert np.abs(decoded.positions - keypoints.positions).max() < 2.5
    assert np.abs(decoded.frames / keypoints.frames - 1).max() < 0.15


def test_mirroring_gives_distance_of_zero():
    keypoints = detect_keypoints(load_photo("coffee"), 100)
    codes, mirrored_codes = (
        read_codes(encode_keypoints(variant)) for variant in (keypoints, replace(keypoints, odd=-keypoints.odd))
    )
    distances, is_mirrored = compute_distances(codes, mirrored_codes)
    assert not distances.any()
    assert is_mirrored.all()


@pytest.mark.parametrize("edit", [np.fliplr, np.rot90, lambda pixels: pixels[40:170, 60:240]])
def test_coded_keypoints_align_with_copy_and_not_with_other_photo(edit):
    copy = load_coded_keypoints(edit(load_photo("coffee", 360)))
    assert count_inliers(copy, load_coded_keypoints(load_photo("coffee", 360))) >= 10
    assert count_inliers(copy, load_coded_keypoints(load_photo("astronaut", 360))) == 0


def test_blank_image_has_no_records():
    assert len(load_coded_keypoints(np.zeros((50, 50, 3), np.uint8))) == 0
