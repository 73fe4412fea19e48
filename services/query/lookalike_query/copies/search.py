"""The copy search. It verifies the keypoint index's candidates, and runs the model only if those do not suffice."""

import time
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

from lookalike.descriptors.base import Features
from lookalike.errors import UnavailableError
from lookalike.imaging.arrays import Pixels
from lookalike.matching.global_match import is_smooth
from lookalike.matching.keypoint_codes import decode_keypoints, encode_keypoints
from lookalike.matching.keypoints import Keypoints
from lookalike.matching.verification import QUERY_IMAGE_CONFIG, CopyMatch, count_inliers, extract_local_features
from lookalike.messaging.messages import Hit
from lookalike.methods import KEYPOINT_DESCRIPTOR
from lookalike.models import Query
from lookalike_query.copies.candidates import (
    DESCRIPTOR_NAME,
    Probes,
    is_tiled,
    iterate_candidates,
    iterate_neighbors,
    rotate_probe_image,
)
from lookalike_query.copies.exact_duplicates import ContentKey, list_identical_rows
from lookalike_query.copies.hits import describe_match
from lookalike_query.copies.keypoint_candidates import iterate_aligned_images, load_keypoints
from lookalike_query.copies.match_collector import MAX_ALIGNED_FAILURES, MAX_NEIGHBOR_FAILURES, MatchCollector
from lookalike_query.copies.verifier import Candidate, CopyVerifier, VerificationInput, make_crop_transform
from lookalike_query.index.base import IndexView, Selection
from lookalike_query.search.pagination import paginate_hits
from lookalike_query.search.query_images import QueryImage, QueryImageLoader

QUERY_DECODE_SIDE = 480
MAX_UNALIGNED = 24
MODEL_SEARCH, BRIEF_MODEL_SEARCH = (4, 28), (1, 6)
"""The number of rotations that the model describes, and of consecutive failures that end its candidates."""
MIN_RELIABLE_KEYPOINTS = QUERY_IMAGE_CONFIG.keypoint_count * 3 // 4
REPLY_MARGIN_S = 0.5
"""A search is aborted this long before its deadline, so that its error still reaches the client."""


@dataclass(frozen=True, slots=True)
class CopySearch:
    """Runs copy searches, which share `executor`."""

    image_loader: QueryImageLoader
    verifier: CopyVerifier
    executor: Executor

    def find_copies(
        self, view: IndexView, selection: Selection, query_image: QueryImage, query: Query, deadline: float
    ) -> list[Hit]:
        """Return the page of verified copies of `query_image` in `selection` that `query` requests.

        Raises UnavailableError if candidates remain to be verified at `deadline`, which is a Unix time.
        """
        size, frame = (query_image.width, query_image.height), query_image.frame
        crop = query_image.to_pixel_rect(query.box) if query.box else (0, 0, *size)
        decoded_image = self.image_loader.decoder_pool.decode_image(
            query_image.read_file(), QUERY_DECODE_SIDE, crop, frame
        )
        identical_rows = list_identical_rows(view, selection, ContentKey(query_image.sha256, frame))
        matches = dict.fromkeys(identical_rows, CopyMatch(make_crop_transform(size, crop), 1.0))
        selection = selection.select_images(excluded_ids=[image.id for image in map(view.get_image, identical_rows)])
        if not selection.is_empty:
            stored_features = None if query.box else query_image.features
            matches |= self._find_matches(view, selection, decoded_image.pixels, stored_features, deadline)
        rows = sorted(matches, key=lambda row: (-matches[row].score, view.get_id(row)))
        hits = (describe_match(view.get_image(row), matches[row], crop) for row in rows)
        return paginate_hits(filter(None, hits), query)

    def _find_matches(
        self, view: IndexView, selection: Selection, pixels: Pixels, stored_features: Features | None, deadline: float
    ) -> dict[int, CopyMatch]:
        """Return the matches of `pixels` by row. `stored_features`, if given, are those of the unrotated `pixels`."""
        example = VerificationInput(extract_local_features(pixels, QUERY_IMAGE_CONFIG), lambda: pixels)

        def verify_candidate(candidate: Candidate) -> CopyMatch | None:
            return self.verifier.verify_candidate(example, view.get_image(candidate.row), candidate)

        collector = MatchCollector(view, selection, verify_candidate, self.executor, partial(_check_deadline, deadline))
        keypoints, has_keypoints = example.features.keypoints, KEYPOINT_DESCRIPTOR in view.descriptors
        if has_keypoints:
            _collect_by_keypoints(collector, view, selection, keypoints)
        if is_tiled(view) or not collector.matches:
            # If the keypoint index is reliable for the example, it can have missed only a small crop.
            is_reliable = has_keypoints and len(keypoints) >= MIN_RELIABLE_KEYPOINTS and not is_smooth(pixels)
            rotation_count, max_failures = BRIEF_MODEL_SEARCH if is_reliable and not is_tiled(view) else MODEL_SEARCH
            probes = self._create_probes(view, pixels, stored_features, rotation_count)
            collector.verify_candidates(iterate_candidates(view, selection, probes), max_failures)
        return collector.matches

    def _create_probes(
        self, view: IndexView, pixels: Pixels, stored_features: Features | None, rotation_count: int
    ) -> Probes:
        """Return the model's vectors for the first `rotation_count` quarter rotations of `pixels`."""
        descriptor = view.descriptors[DESCRIPTOR_NAME].for_queries()

        def extract_rotated_features(quarter_turns: int) -> Features:
            if stored_features and not quarter_turns:
                return stored_features
            return descriptor.extract_features(rotate_probe_image(pixels, quarter_turns))

        return Probes.from_features(
            descriptor, list(self.executor.map(extract_rotated_features, range(rotation_count)))
        )


def _collect_by_keypoints(collector: MatchCollector, view: IndexView, selection: Selection, example: Keypoints) -> None:
    """Verify the images that align with `example`, and then those that the model finds most similar to the best."""
    records = encode_keypoints(example)
    coded_example = decode_keypoints(records, *example.size)
    aligned_images = iterate_aligned_images(
        view, selection, records, lambda row: count_inliers(coded_example, load_keypoints(view, row)), MAX_UNALIGNED
    )
    collector.verify_candidates(aligned_images, MAX_ALIGNED_FAILURES)
    if matches := collector.matches:
        best_row = min(matches, key=lambda row: (-matches[row].score, view.get_id(row)))
        global_vector = view.get_features(DESCRIPTOR_NAME, best_row).global_vector
        neighbors = iterate_neighbors(view, selection, global_vector)
        collector.verify_candidates(neighbors, MAX_NEIGHBOR_FAILURES)


def _check_deadline(deadline: float, match_count: int) -> None:
    if time.time() > deadline - REPLY_MARGIN_S:
        raise UnavailableError(
            f"The search timed out after verifying {match_count:,} copies, and there may be more. "
            "Try again, narrow it with `filter`, or raise LOOKALIKE_SEARCH_TIMEOUT_S."
        )
