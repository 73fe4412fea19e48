"""Copy verification: keypoint matches propose alignments, and a photometric comparison accepts or rejects them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from lookalike.imaging.arrays import Pixels, resize_image
from lookalike.matching import global_match
from lookalike.matching.alignment import find_alignments
from lookalike.matching.backgrounds import Color, are_colors_distinct, find_background, replace_background
from lookalike.matching.homography import (
    UNIT_SQUARE,
    Matrix,
    Overlap,
    Size,
    compute_area,
    compute_overlap,
    rescale_transform,
    transform_points,
)
from lookalike.matching.keypoints import Keypoints, detect_keypoints
from lookalike.matching.photometric import Agreement, detect_seams, measure_agreement
from lookalike.matching.registration import (
    Registration,
    estimate_correction,
    find_detail_bounds,
    get_size,
    register_images,
)


@dataclass(frozen=True, slots=True)
class DetectorConfig:
    """Keypoints are detected at up to `keypoint_count` positions, in an image reduced to at most `max_pixels`."""

    max_pixels: int
    keypoint_count: int


STORED_IMAGE_CONFIG = DetectorConfig(100_000, 500)
QUERY_IMAGE_CONFIG = DetectorConfig(300_000, 1000)
"""Larger, because the matching region may be a small part of a screenshot or a photograph."""
NO_KEYPOINTS_CONFIG = DetectorConfig(100_000, 0)
"""Takes a tenth of the time, and verifies only a copy of the full image."""
MIN_DETECTION_PIXELS = 20_000
MAX_DETECTION_SIDE = 2000
MIN_OVERLAP = 0.3
"""The minimum fraction of at least one of the two images that the overlap must cover."""
MAX_STRETCH = 2.5
MIN_TEXTURE_CORRELATION = 0.08
MAX_MISMATCH_THICKNESS = 0.18
MAX_SPARSE_FRACTION = 0.12
"""An overlap is mostly flat if the bounding box of its detail covers at most this fraction of it."""
MIN_FOREGROUND_CORRELATION = 0.88
MAX_EDITED_SCORE = 0.98
"""Only a copy that is at most resized or re-encoded scores higher."""


@dataclass(frozen=True, slots=True)
class LocalFeatures:
    """The cached features of an image, which reject most pairs without decoding their pixels."""

    keypoints: Keypoints
    tiny_thumbnail: Pixels
    background: Color | None = None

    @property
    def nbytes(self) -> int:
        return self.keypoints.nbytes + self.tiny_thumbnail.nbytes


@dataclass(frozen=True, slots=True)
class CopyMatch:
    """A verified copy. `matrix` maps the example's unit square to the image's.

    `score` is below 1. It decreases with distortion, and with the fraction of either image outside the overlap.
    """

    matrix: Matrix
    score: float

    def swap_images(self) -> CopyMatch:
        """Return the match with the roles of example and image exchanged."""
        return CopyMatch(np.asarray(np.linalg.inv(self.matrix), np.float64), self.score)


def resize_for_detection(pixels: Pixels, max_pixels: int) -> Pixels:
    """Return `pixels` at the size at which keypoints are detected, which is at most `max_pixels`."""
    width, height = get_size(pixels)
    scale = (min(max(width * height, MIN_DETECTION_PIXELS), max_pixels) / (width * height)) ** 0.5
    scale = min(scale, MAX_DETECTION_SIDE / max(width, height))
    return resize_image(pixels, max(1, round(width * scale)), max(1, round(height * scale)))


def extract_local_features(pixels: Pixels, config: DetectorConfig) -> LocalFeatures:
    """Return the keypoints, tiny thumbnail and background color of the RGB `pixels`."""
    reduced = resize_for_detection(pixels, config.max_pixels)
    return LocalFeatures(
        detect_keypoints(reduced, config.keypoint_count),
        global_match.make_tiny_thumbnail(reduced),
        find_background(reduced),
    )


def verify_copy(
    example: LocalFeatures,
    image: LocalFeatures,
    example_pixels: Callable[[], Pixels],
    image_pixels: Callable[[], Pixels],
) -> CopyMatch | None:
    """Return the match if the images are copies, or else None.

    `example_pixels` and `image_pixels` are called at most once, and only if the features are consistent with a copy.
    """
    load_pixels = cache(lambda: (example_pixels(), image_pixels()))
    transform = global_match.find_dihedral_transform(example.tiny_thumbnail, image.tiny_thumbnail)
    if transform is not None and (difference := global_match.compute_difference(*load_pixels(), transform)) is not None:
        return CopyMatch(
            global_match.make_dihedral_matrix(transform),
            (0.999 if transform == (False, 0) else MAX_EDITED_SCORE) - difference / 500,
        )
    sizes = example.keypoints.size, image.keypoints.size
    alignments = []
    for alignment in find_alignments(example.keypoints, image.keypoints):
        if _compute_plausible_overlap(alignment.matrix, *sizes):
            matrix = rescale_transform(alignment.matrix, sizes, (UNIT_SQUARE, UNIT_SQUARE))
            if match := _verify_alignment(*load_pixels(), matrix, alignment.inlier_count):
                return match
            alignments.append((matrix, alignment.inlier_count))
    if example.background and image.background and are_colors_distinct(example.background, image.background):
        return _verify_cutout(*load_pixels(), (example.background, image.background), alignments)
    return None


def count_inliers(example: Keypoints, image: Keypoints) -> int:
    """Return the number of keypoints that support the best plausible alignment, or 0 if there is none."""
    alignments = find_alignments(example, image)
    sizes = example.size, image.size
    return next((found.inlier_count for found in alignments if _compute_plausible_overlap(found.matrix, *sizes)), 0)


def _verify_cutout(
    example: Pixels, image: Pixels, backgrounds: tuple[Color, Color], alignments: list[tuple[Matrix, int]]
) -> CopyMatch | None:
    """Verify the images as one cut-out on two `backgrounds`. `alignments` are matrices with their inlier counts."""
    # The identity is tried too, because the keypoints of a plain object lie on its outline, whose contrast changes.
    flattened = replace_background(example, image, np.eye(3), *backgrounds)
    if (
        flattened is not None
        and (difference := global_match.compute_difference(example, flattened, (False, 0))) is not None
    ):
        return CopyMatch(np.eye(3), MAX_EDITED_SCORE - difference / 500)
    for matrix, inlier_count in alignments:
        flattened = replace_background(example, image, matrix, *backgrounds)
        if flattened is not None and (match := _verify_alignment(example, flattened, matrix, inlier_count)):
            return match
    return None


def map_to_full_image(match: CopyMatch, window: Matrix, *, is_figure: bool = False) -> CopyMatch | None:
    """Convert a match with a region of an image to a match with the full image.

    `window` maps the region's unit square into the image's. Return None unless the region `is_figure`, which is an
    image of its own, or contains at least half of the example's overlap with the full image.
    """
    matrix = window @ match.matrix
    region_overlap, full_overlap = (
        compute_overlap(transform, UNIT_SQUARE, UNIT_SQUARE) for transform in (match.matrix, matrix)
    )
    if not (region_overlap and full_overlap):
        return None
    if not is_figure and region_overlap.example_fraction < max(full_overlap.example_fraction / 2, MIN_OVERLAP):
        return None
    return CopyMatch(
        matrix,
        min(match.score, MAX_EDITED_SCORE)
        * _compute_coverage_factor(full_overlap)
        / _compute_coverage_factor(region_overlap),
    )


def _compute_coverage_factor(overlap: Overlap) -> float:
    """Return a score factor from 0.8 to 1 that increases with the fraction of both images in `overlap`."""
    return 0.8 + 0.2 * float(np.sqrt(overlap.example_fraction * overlap.image_fraction))


def _compute_plausible_overlap(matrix: Matrix, example_size: Size, image_size: Size) -> Overlap | None:
    """Return the overlap under `matrix`, or None if it violates `MAX_STRETCH` or `MIN_OVERLAP`."""
    overlap = compute_overlap(matrix, example_size, image_size)
    if (
        overlap
        and overlap.stretch <= MAX_STRETCH
        and max(overlap.example_fraction, overlap.image_fraction) >= MIN_OVERLAP
    ):
        return overlap
    return None


def _verify_alignment(example: Pixels, image: Pixels, matrix: Matrix, inlier_count: int) -> CopyMatch | None:
    """Refine the unit-square homography `matrix` and compare the pixels under it. Return None if they do not match."""
    sizes = get_size(example), get_size(image)

    def register_overlap(matrix: Matrix) -> tuple[Overlap, Registration] | None:
        overlap = _compute_plausible_overlap(matrix, *sizes)
        registration = register_images(example, image, overlap) if overlap else None
        return (overlap, registration) if overlap and registration else None

    if (registered := register_overlap(rescale_transform(matrix, (UNIT_SQUARE, UNIT_SQUARE), sizes))) is None:
        return None
    overlap, registration = registered
    if registration.texture_correlation < MIN_TEXTURE_CORRELATION:
        return None
    if registration.texture_correlation < 0.95 and (correction := estimate_correction(registration)) is not None:
        corrected = register_overlap(correction @ overlap.matrix)
        if corrected and corrected[1].texture_correlation > registration.texture_correlation + 0.02:
            overlap, registration = corrected
    agreement = measure_agreement(registration)
    if not (_is_edited_copy(agreement) or _is_photographed_copy(agreement, overlap, inlier_count, example, image)):
        return None
    if not _verify_foreground(example, image, overlap, registration):
        return None
    score = MAX_EDITED_SCORE * float(np.clip(agreement.correlation, 0, 1)) * _compute_coverage_factor(overlap)
    return CopyMatch(rescale_transform(overlap.matrix, sizes, (UNIT_SQUARE, UNIT_SQUARE)), score)


def _verify_foreground(example: Pixels, image: Pixels, overlap: Overlap, registration: Registration) -> bool:
    """If the overlap is mostly flat, compare its detailed part alone. At the overlap's scale, all words look alike."""
    polygon = find_detail_bounds(registration)
    if polygon is None or compute_area(polygon) > MAX_SPARSE_FRACTION * compute_area(overlap.polygon):
        return True
    foreground = register_images(example, image, replace(overlap, polygon=polygon))
    return foreground is not None and measure_agreement(foreground).correlation >= MIN_FOREGROUND_CORRELATION


def _is_edited_copy(agreement: Agreement) -> bool:
    """Return whether nearly all detail outside captions matches, with no different subject in the center."""
    min_match_fraction = 0.78 if agreement.exact_fraction >= 0.15 else 0.85
    if agreement.uncaptioned_match_fraction < min_match_fraction or agreement.matching_pixel_count < 150:
        return False
    # If only a strip matches, it is a common overlay, such as a watermark, on two different images.
    matches_around_captions = (
        agreement.caption_fraction < 0.5 and agreement.relative_extent >= 0.4 and agreement.exact_fraction >= 0.4
    )
    return agreement.mismatch_thickness < MAX_MISMATCH_THICKNESS and (
        agreement.caption_fraction < 0.03 or matches_around_captions
    )


def _is_photographed_copy(
    agreement: Agreement, overlap: Overlap, inlier_count: int, example: Pixels, image: Pixels
) -> bool:
    """Return whether one image is fully contained in the other, where glare or fingers may occlude up to half of it.

    A digital copy has no glare, so its center must match. Under different lighting, a background that matches up to the
    overlap's border and continues without a seam indicates two photographs of one scene, not a print.
    """
    is_inside_example = overlap.image_fraction > overlap.example_fraction
    outer_fraction, inner_fraction = sorted((overlap.image_fraction, overlap.example_fraction))
    match_fraction = agreement.image_match_fraction if is_inside_example else agreement.example_match_fraction
    is_contained = inner_fraction >= 0.92 and outer_fraction <= 0.85
    if not (
        is_contained
        and inlier_count >= 15
        and match_fraction >= 0.5
        and agreement.relative_extent >= 0.4
        and agreement.exact_fraction >= 0.15
    ):
        return False
    is_center_matching = agreement.mismatch_thickness < MAX_MISMATCH_THICKNESS
    if agreement.brightness_difference < 8:
        return is_center_matching
    outline = transform_points(np.linalg.inv(overlap.matrix), overlap.polygon) if is_inside_example else overlap.polygon
    if any(detect_seams(example if is_inside_example else image, outline)):
        return True
    return is_center_matching if agreement.exact_fraction >= 0.65 else agreement.relative_extent < 0.8
