"""Finds the copies of a stored image from its stored features, for watches and the duplicate job."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from lookalike.matching.verification import CopyMatch, count_inliers
from lookalike.methods import KEYPOINT_DESCRIPTOR
from lookalike_query.copies.candidates import DESCRIPTOR_NAME, iterate_neighbors
from lookalike_query.copies.exact_duplicates import get_content_key, list_identical_rows
from lookalike_query.copies.keypoint_candidates import iterate_aligned_images, load_keypoints
from lookalike_query.copies.match_collector import MAX_ALIGNED_FAILURES, MAX_NEIGHBOR_FAILURES, MatchCollector
from lookalike_query.copies.verifier import Candidate, CopyVerifier
from lookalike_query.index.base import IndexView, Selection

MAX_UNALIGNED = 6
"""Lower than in a search, because the lookup runs for every image."""


@dataclass(frozen=True, slots=True)
class StoredCopyFinder:
    """Runs no model, and needs views with keypoints. Thread-safe.

    A pair is always tested with the watched image as the example, so its result does not depend on which arrived first.
    """

    verifier: CopyVerifier

    def find_references(self, view: IndexView, row: int, reference_view: IndexView) -> dict[int, CopyMatch]:
        """Return the matches of the watched image in `row`, by row of `reference_view`."""
        return self.find_matches(view, row, reference_view, reference_view.select_images())

    def find_images(self, reference_view: IndexView, reference_row: int, view: IndexView) -> dict[int, CopyMatch]:
        """Return the matches of the reference in `reference_row`, by row of the watched `view`."""
        return self.find_matches(reference_view, reference_row, view, view.select_images(), is_example=False)

    def find_matches(
        self,
        query_view: IndexView,
        query_row: int,
        view: IndexView,
        selection: Selection,
        *,
        is_example: bool = True,
        max_candidates: int | None = None,
    ) -> dict[int, CopyMatch]:
        """Return the matches of `query_row` in `selection` by row, from up to `max_candidates` of each source.

        Unless the query `is_example`, it is the image of each match, and the selected row is the example.
        """
        query_image, query_keypoints = query_view.get_image(query_row), load_keypoints(query_view, query_row)
        step = 1 if is_example else -1

        def count_row_inliers(row: int) -> int:
            return count_inliers(*(query_keypoints, load_keypoints(view, row))[::step])

        def verify_candidate(candidate: Candidate) -> CopyMatch | None:
            example, image = (query_image, view.get_image(candidate.row))[::step]
            return self.verifier.verify_stored_pair(example, image, candidate)

        identical_rows = list_identical_rows(view, selection, get_content_key(query_image))
        selection = selection.exclude_rows(identical_rows)
        if view is query_view:
            selection = selection.select_images(excluded_ids=[query_image.id])
        collector = MatchCollector(view, selection, verify_candidate)
        records = query_view.get_features(KEYPOINT_DESCRIPTOR, query_row).region_vectors
        aligned_images = iterate_aligned_images(view, selection, records, count_row_inliers, MAX_UNALIGNED)
        collector.verify_candidates(islice(aligned_images, max_candidates), MAX_ALIGNED_FAILURES)
        global_vector = query_view.get_features(DESCRIPTOR_NAME, query_row).global_vector
        neighbors = iterate_neighbors(view, selection, global_vector)
        collector.verify_candidates(islice(neighbors, max_candidates), MAX_NEIGHBOR_FAILURES)
        return collector.matches | dict.fromkeys(identical_rows, CopyMatch(np.eye(3), 1.0))
