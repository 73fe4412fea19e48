"""Selects the images to verify by their stored keypoints, which needs neither a model nor their pixels."""

from collections.abc import Callable, Iterator

import numpy as np

from lookalike.matching.keypoint_codes import Records, decode_keypoints
from lookalike.matching.keypoint_voting import BASE_NEIGHBORS, score_images
from lookalike.matching.keypoints import Keypoints
from lookalike.methods import KEYPOINT_DESCRIPTOR
from lookalike_query.copies.exact_duplicates import exclude_with_duplicates
from lookalike_query.copies.verifier import Candidate
from lookalike_query.index.base import IndexView, Selection, argsort_with_ids

type InlierCounter = Callable[[int], int]
"""Returns `count_inliers` of the query and the image in a row."""

SHORTLIST_SIZE = 64


def load_keypoints(view: IndexView, row: int) -> Keypoints:
    """Return the stored keypoints of `row`."""
    image = view.get_image(row)
    width, height = image.figure_rect[2:] if image.figure_rect else (image.width, image.height)
    return decode_keypoints(view.get_features(KEYPOINT_DESCRIPTOR, row).region_vectors, width, height)


def iterate_aligned_images(
    view: IndexView, selection: Selection, query: Records, count_inliers: InlierCounter, max_unaligned: int
) -> Iterator[Candidate]:
    """Yield the images of `selection` whose keypoints align with `query`, those with the most inliers first.

    The pair tests of a lookup end after `max_unaligned` consecutive images without an alignment.
    A lookup returns few neighbors of each keypoint, so it is repeated without the images found while there are many.
    """
    while True:
        rows, scores = score_images(query, selection.match_keypoints(query))
        is_shortlisted = scores >= np.sort(scores)[-SHORTLIST_SIZE:].min(initial=np.inf)
        rows, scores = rows[is_shortlisted], scores[is_shortlisted]
        inlier_counts: dict[int, int] = {}
        unaligned_count = 0
        for row in rows[argsort_with_ids(-scores, rows, view.get_id)[:SHORTLIST_SIZE]].tolist():
            inlier_counts[row] = count_inliers(row)
            unaligned_count = 0 if inlier_counts[row] else unaligned_count + 1
            if unaligned_count == max_unaligned:
                break
        aligned_rows = sorted(filter(inlier_counts.get, inlier_counts), key=lambda row: -inlier_counts[row])
        yield from map(Candidate, aligned_rows)
        if len(aligned_rows) < BASE_NEIGHBORS // 2:
            return
        selection = exclude_with_duplicates(view, selection, inlier_counts)
