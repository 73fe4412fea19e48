"""Each step of Meng et al., on inputs small enough to check by hand."""

import cv2
import numpy as np
import pytest
from skimage import data as samples

from lookalike.descriptors.sectors import (
    SectorsDescriptor,
    compute_color_moments,
    compute_dispersions,
    compute_histograms,
    compute_normalization,
    detect_interest_points,
    divide_into_sectors,
    warp_image,
)
from lookalike.imaging.arrays import DecodedImage

PHOTO = cv2.resize(samples.coffee(), (192, 128), interpolation=cv2.INTER_AREA)


def extract_features(pixels, **parameters):
    return SectorsDescriptor(**parameters).extract_features(
        DecodedImage(np.ascontiguousarray(pixels), pixels.shape[1], pixels.shape[0])
    )


def compute_score(first, second, **parameters):
    return SectorsDescriptor().compute_similarity(
        extract_features(first, **parameters).global_vector, extract_features(second, **parameters).global_vector[None]
    )[0]


def test_normalization_gives_zero_mean_isotropic_covariance_and_positive_x_skew():
    gray = cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY)
    x, y = compute_normalization(PHOTO, 128) @ [*np.indices(gray.shape)[::-1].reshape(2, -1), np.ones(gray.size)] / 128
    weights = gray.ravel() / gray.sum()
    moments = [weights @ values for values in (x, y, x * y, x * x, y * y, y * (x * x + y * y))]
    assert moments == pytest.approx([0, 0, 0, 1 / 12, 1 / 12, 0], abs=1e-4)
    assert weights @ (x * (x * x + y * y)) > 1e-4


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_normalization_makes_score_rotation_invariant(quarter_turns):
    assert compute_score(PHOTO, np.rot90(PHOTO, quarter_turns)) > 0.97
    assert compute_score(PHOTO, np.rot90(PHOTO, quarter_turns), normalise=False) < 0.9


def test_rescaled_image_scores_high():
    assert compute_score(PHOTO, samples.coffee()) > 0.93


def test_detect_interest_points_ignores_edge_of_rotated_canvas():
    pixels = np.full((100, 100, 3), 200, np.uint8)
    pixels[40:60, 40:60] = 0
    canvas, mask, affine = warp_image(pixels, cv2.getRotationMatrix2D((0, 0), 30, 1), 200)
    corners = np.array([[x, y, 1] for x in (40, 59) for y in (40, 59)]) @ affine.T
    points = detect_interest_points(canvas, mask, 240, min_count=1)
    assert np.linalg.norm(points[:4, None] - corners, axis=2).min(axis=0).max() < 3
    assert np.linalg.norm(points - corners.mean(axis=0), axis=1).max() < 20


def test_divide_into_sectors_orders_counterclockwise_then_by_distance():
    # y points down. (3, 0) is on the positive x axis, and (0, -1) and (0, -4) are on a sector boundary.
    points = np.array([[3, 0], [0, -4], [0, -1], [2, -2], [-5, 0], [0, 7], [99, 99]])
    assert divide_into_sectors(points, 3).tolist() == [[[2, -2], [0, -1]], [[0, -4], [-5, 0]], [[0, 7], [3, 0]]]


def test_dispersion_is_rms_distance_divided_by_radius():
    assert compute_dispersions(np.array([[[3, 4], [3, -4]], [[-2, 0], [-4, 0]]])) == pytest.approx([4 / 5, 1 / 5])


def test_histogram_has_72_bins_with_red_hue_wraparound():
    hsv_values = [(10, 1, 1), (350, 1, 1), (30, 0.1, 0.5), (240, 0.5, 0.1)]
    colors = (np.array(hsv_values) * [256 / 360, 255, 255]).astype(np.uint8)
    first, second = compute_histograms(colors, np.array([3, 1]))
    assert first[[8, 9 + 1]] == pytest.approx([2 / 3, 1 / 3])
    assert second[5 * 9 + 3] == 1


def test_color_moments_are_mean_deviation_and_skew():
    colors = np.uint8([[0, 255, 51], [0, 0, 51], [255, 255, 51], [0, 0, 51]])
    expected = [0.25, 0.5, 0.2, 2 * np.sqrt(3 / 16), 1, 0, 0.5 + np.cbrt(3 / 32), 0.5, 0.5]
    assert compute_color_moments(colors, np.array([4]))[0] == pytest.approx(expected, abs=1e-5)


def test_similarity_averages_histogram_intersection_and_dispersion_gaussian():
    first, second = np.zeros((2, 8, 72), np.float16)
    first[:, 0], second[:, :4] = 1, 0.25
    global_vectors = np.float16([[*first.ravel(), *[0.5] * 8], [*second.ravel(), *[0.5] * 4, *[0] * 4]])
    assert SectorsDescriptor().compute_similarity(global_vectors[0], global_vectors) == pytest.approx(
        [1, 0.25 / 2 + (1 + np.exp(-0.25)) / 4]
    )


def test_flat_images_are_compared_by_color():
    red, blue = np.full((2, 40, 60, 3), [[[[200, 0, 0]]], [[[0, 0, 200]]]], np.uint8)
    assert compute_score(red, red[:10]) == pytest.approx(1)
    assert compute_score(red, blue) == pytest.approx(0.5, abs=0.01)


def test_sector_boxes_cover_only_textured_area():
    pixels = np.full((256, 384, 3), 128, np.uint8)
    pixels[128:, 192:] = PHOTO
    features = extract_features(pixels)
    assert features.region_vectors.shape == (8, 10)
    assert (features.boxes[:, :2] > 0.4).all()
