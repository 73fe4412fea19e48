"""The equations of SadeghianNejad et al., on inputs small enough to check by hand."""

import numpy as np
import pytest
from skimage import data as samples

from lookalike.descriptors.wavelet import WaveletDescriptor, compute_subband_norms
from lookalike.imaging.arrays import DecodedImage


def compute_score(*images):
    first, second = (
        WaveletDescriptor().extract_features(DecodedImage(pixels, pixels.shape[1], pixels.shape[0])).global_vector
        for pixels in images
    )
    return WaveletDescriptor().compute_similarity(first, second[None])[0]


def test_subband_norms_are_ll_rows_lh_rows_and_hl_columns():
    plane = np.float32([[3, 3, 4, 4], [0, 0, 0, 0], [0, 0, 6, 0], [0, 0, 6, 0]])
    assert compute_subband_norms(plane[None], "haar") == pytest.approx([5, 6, 5, 0, 0, 6])


def test_similarity_is_mean_ratio_with_zero_over_zero_as_one():
    global_vectors = np.float16([[4, 0, 0, 1, 5], [1, 0, 3, 2, 5]])
    assert WaveletDescriptor().compute_similarity(global_vectors[0], global_vectors) == pytest.approx(
        [1, (0.25 + 1 + 0 + 0.5 + 1) / 5]
    )


def test_flat_images_differ_only_in_value_channel():
    dark, light = (np.full((9, 9, 3), level, np.uint8) for level in (100, 200))
    assert compute_score(dark, light) == pytest.approx((8 + 0.5) / 9)


def test_horizontal_shift_preserves_row_norms():
    plane = samples.camera()[None, :64, :64].astype(np.float32)
    assert compute_subband_norms(np.roll(plane, 10, axis=2), "db2")[:64] == pytest.approx(
        compute_subband_norms(plane, "db2")[:64], rel=1e-4
    )


def test_shifted_image_scores_higher_than_unrelated_image():
    photo = samples.coffee()
    assert compute_score(photo, photo[8:, 8:]) > compute_score(photo, samples.chelsea()) + 0.15
