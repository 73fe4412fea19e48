"""Estimation of candidate homographies from the keypoints of two images."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike.imaging.arrays import Floats
from lookalike.matching.homography import Matrix, transform_points
from lookalike.matching.keypoints import DESCRIPTOR_NORM, Complexes, Keypoints

MAX_VOTING_MATCHES = 128
MIN_INLIERS = 4
TOLERANCE_PX = 2.5
"""The maximum reprojection error, in pixels of the lower-resolution image."""
MAX_HYPOTHESES = 3


@dataclass(frozen=True, slots=True)
class Alignment:
    """A homography from the example's pixels to the image's, and its number of distinct inlier positions."""

    matrix: Matrix
    inlier_count: int


@dataclass(frozen=True, slots=True)
class _Matches:
    """Mutual nearest-neighbor keypoint matches, in order of increasing ambiguity.

    Each match implies a similarity transform: image = factor × example + shift, with the example's position conjugated
    where it is `mirrored`.
    """

    example: Complexes
    image: Complexes
    factors: Complexes
    mirrored: NDArray[np.bool_]


def find_alignments(example: Keypoints, image: Keypoints) -> Iterator[Alignment]:
    """Yield up to `MAX_HYPOTHESES` alignments, the best supported first. Each still needs photometric verification."""
    if min(len(example), len(image)) < MIN_INLIERS:
        return
    matches = _match_keypoints(example, image)
    support = _compute_support(matches)
    for _ in range(MAX_HYPOTHESES):
        seed_index = int(support.sum(axis=1).argmax())
        group = np.flatnonzero(support[seed_index])
        if len(group) < MIN_INLIERS:
            return
        support[group] = support[:, group] = False
        if alignment := _fit_alignment(matches, seed_index, group):
            yield alignment


def _match_keypoints(example: Keypoints, image: Keypoints) -> _Matches:
    """Match descriptors by dot product, with or without mirroring, and sort the matches by their distance ratio."""
    odd_similarity = image.odd.astype(np.float32) @ example.odd.astype(np.float32).T
    similarity = image.even.astype(np.float32) @ example.even.astype(np.float32).T
    similarity += np.abs(odd_similarity)
    rows, columns = np.arange(len(image)), similarity.argmax(axis=1)
    best_similarity = similarity[rows, columns]
    is_mutual = best_similarity >= similarity.max(axis=0)[columns]
    rows, columns, best_similarity = rows[is_mutual], columns[is_mutual], best_similarity[is_mutual]
    other_similarities = similarity[rows]
    other_similarities[np.arange(len(rows)), columns] = 0
    max_similarity = 1.02 * DESCRIPTOR_NORM**2
    order = np.argsort(
        (max_similarity - best_similarity) / (max_similarity - other_similarities.max(axis=1)), kind="stable"
    )
    rows, columns = rows[order], columns[order]
    mirrored = odd_similarity[rows, columns] < 0
    frames = np.where(mirrored, example.frames[columns].conj(), example.frames[columns])
    return _Matches(example.positions[columns], image.positions[rows], image.frames[rows] / frames, mirrored)


def _compute_support(matches: _Matches) -> NDArray[np.bool_]:
    """Return whether match j approximately fits the transform of match i. The tolerance allows for perspective."""
    mirrored, factors, image = (
        matches.mirrored[:MAX_VOTING_MATCHES],
        matches.factors[:MAX_VOTING_MATCHES],
        matches.image[:MAX_VOTING_MATCHES],
    )
    example = np.where(mirrored, matches.example[:MAX_VOTING_MATCHES].conj(), matches.example[:MAX_VOTING_MATCHES])
    actual, expected = image - image[:, None], factors[:, None] * (example - example[:, None])
    has_consistent_position = np.abs(actual - expected) <= 0.25 * np.abs(actual) + TOLERANCE_PX
    has_consistent_factor = np.abs(factors - factors[:, None]) < 0.4 * np.abs(factors[:, None])
    return np.asarray(has_consistent_position & has_consistent_factor & (mirrored == mirrored[:, None]))


def _fit_alignment(matches: _Matches, seed_index: int, group: NDArray[np.intp]) -> Alignment | None:
    """Fit a transform to the matches `group`, and refit it to all matches that agree with it.

    A homography replaces the similarity transform only if it has significantly more inliers.
    """
    flip = np.diag([1.0, -1.0 if matches.mirrored[seed_index] else 1.0, 1.0])
    example, image = (
        transform_points(flip, _convert_to_xy(matches.example)).astype(np.float32),
        _convert_to_xy(matches.image),
    )
    factor = matches.factors[seed_index]
    tolerance = TOLERANCE_PX * max(1.0, float(abs(factor)))
    has_consistent_factor = (np.abs(matches.factors - factor) < 0.6 * abs(factor)) & (
        matches.mirrored == matches.mirrored[seed_index]
    )
    best_alignment = None
    for is_projective in (False, True):
        inlier_indices = group
        if is_projective and len(group) < 7:
            break
        for tolerance_factor in (3, 1):
            matrix = _estimate_transform(
                example[inlier_indices], image[inlier_indices], tolerance, is_projective=is_projective
            )
            if matrix is None:
                break
            errors = np.linalg.norm(transform_points(matrix, example) - image, axis=1)
            inlier_indices = np.flatnonzero(has_consistent_factor & (errors < tolerance_factor * tolerance))
        else:
            inlier_count = len(np.unique(np.rint(matches.image[inlier_indices] / TOLERANCE_PX)))
            if (
                inlier_count
                >= (best_alignment.inlier_count * 1.1 + 2 if best_alignment else 7 if is_projective else MIN_INLIERS)
                and matrix is not None
            ):
                best_alignment = Alignment(matrix @ flip, inlier_count)
    return best_alignment


def _estimate_transform(example: Floats, image: Floats, tolerance: float, *, is_projective: bool) -> Matrix | None:
    """Estimate a homography if `is_projective`, or else a similarity transform, by RANSAC. Return None on failure."""
    if len(example) < (4 if is_projective else MIN_INLIERS):
        return None
    if is_projective:
        matrix, _ = cv2.findHomography(example, image, cv2.RANSAC, tolerance, maxIters=200)
        return None if matrix is None else np.asarray(matrix, np.float64)
    matrix, _ = cv2.estimateAffinePartial2D(example, image, ransacReprojThreshold=tolerance, maxIters=200)
    return None if matrix is None else np.vstack([matrix, [0, 0, 1]])


def _convert_to_xy(positions: Complexes) -> Floats:
    """Convert the complex `positions` to an array of shape (n, 2)."""
    return np.stack([positions.real, positions.imag], axis=1)
