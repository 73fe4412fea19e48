"""Builds the graph of verified copies by comparing each image of a collection with its most likely copies."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched

import numpy as np

from lookalike.matching.verification import CopyMatch
from lookalike.methods import KEYPOINT_DESCRIPTOR
from lookalike_query.copies.candidates import DESCRIPTOR_NAME, Probes, find_candidates, is_tiled, rotate_probe_image
from lookalike_query.copies.stored import StoredCopyFinder
from lookalike_query.copies.verifier import UNAVAILABLE_IMAGE_ERRORS, Candidate, CopyVerifier
from lookalike_query.duplicates.names import count_copy_markers
from lookalike_query.index.base import ROW_KEY_SEPARATOR, IndexView, Selection

MIN_CANDIDATES, MAX_CANDIDATES = 8, 32
VERIFICATION_BUDGET = 10_000
"""Divided among a collection's images, so that those of a small collection get more candidates."""
MAX_STACK_SIZE = 1000


class MatchGraph:
    """The verified pairs in `view`. Each set of exact duplicates is one node, which one of its rows represents."""

    def __init__(self, view: IndexView, verifier: CopyVerifier) -> None:
        self.view = view
        # The other rows are later frames and figures. A file is compared by its first frame.
        file_rows = [row for row in view.list_rows().tolist() if ROW_KEY_SEPARATOR not in view.get_id(row)]
        self.file_count = len(file_rows)
        self.exact_duplicates = _find_exact_duplicates(view, file_rows)
        """For each representative row, the other rows with its hash."""
        self.matches: defaultdict[int, dict[int, CopyMatch]] = defaultdict(dict)
        """In `matches[row][other_row]`, `row` is the query image."""
        self._verifier = verifier
        self._representatives = {duplicate: row for row, rows in self.exact_duplicates.items() for duplicate in rows}
        self._candidate_count = min(max(VERIFICATION_BUDGET // max(view.size, 1), MIN_CANDIDATES), MAX_CANDIDATES)
        self._stack: deque[int] = deque(maxlen=MAX_STACK_SIZE)
        # Per-node state is in arrays by node index, because sets would take hundreds of MB for a million images.
        self._node_rows = np.setdiff1d(file_rows, np.array(list(self._representatives), np.int64))
        self._selection = view.select_images().exclude_rows(np.setdiff1d(view.list_rows(), self._node_rows).tolist())
        self._is_pending = np.ones(len(self._node_rows), np.bool_)

    @property
    def pending_count(self) -> int:
        """The number of nodes that have not been examined."""
        return int(np.count_nonzero(self._is_pending))

    def iterate_pending_rows(self) -> Iterator[int]:
        """Yield the unexamined rows depth-first through their candidates, whose keypoints are then still cached."""
        for start_row in sorted(self._node_rows[self._is_pending].tolist(), key=self.view.get_id):
            self._stack.append(start_row)
            while self._stack:
                if self._is_pending[self._get_node_index(row := self._stack.pop())]:
                    yield row

    def examine_row(self, row: int) -> dict[int, CopyMatch]:
        """Verify the candidates of `row`, add the new matches to the graph, and return them by row."""
        selection = self._selection.exclude_rows([row, *self.matches.get(row, ())])
        new_matches: dict[int, CopyMatch] = {}
        has_keypoints = KEYPOINT_DESCRIPTOR in self.view.descriptors
        if has_keypoints:
            finder = StoredCopyFinder(self._verifier)
            new_matches = finder.find_matches(
                self.view, row, self.view, selection, max_candidates=self._candidate_count
            )
        if not has_keypoints or is_tiled(self.view):
            with suppress(*UNAVAILABLE_IMAGE_ERRORS):
                new_matches |= self._match_by_model(row, selection.exclude_rows(new_matches))
        self.add_matches(row, new_matches)
        return new_matches

    def _match_by_model(self, row: int, selection: Selection) -> dict[int, CopyMatch]:
        """Return the matches of `row` among the candidates that the model finds in `selection`."""
        example = self._verifier.load_input(self.view.get_image(row))
        descriptor = self.view.descriptors[DESCRIPTOR_NAME].for_queries()
        # One rotation is enough, because the copy is rotated too when it is examined.
        rotated_features = descriptor.extract_features(rotate_probe_image(example.load_pixels(), 1))
        probes = Probes.from_features(descriptor, [self.view.get_features(DESCRIPTOR_NAME, row), rotated_features])
        candidates = find_candidates(self.view, selection, probes, self._candidate_count)
        self._stack.extend(candidate.row for candidate in reversed(candidates))
        matches: dict[int, CopyMatch] = {}
        for candidate in candidates:
            image = self.view.get_image(candidate.row)
            if candidate.row not in matches and (match := self._verifier.verify_candidate(example, image, candidate)):
                matches[candidate.row] = match
        return matches

    def add_matches(self, row: int, matches: dict[int, CopyMatch]) -> None:
        """Mark `row` as examined, and add its `matches` in both directions."""
        if row not in self._representatives:
            self._is_pending[self._get_node_index(row)] = False
        for other_row, match in matches.items():
            # Since a checkpoint was written, either image may have gained an exact duplicate that now represents it.
            source, target = self._representatives.get(row, row), self._representatives.get(other_row, other_row)
            self.matches[source][target], self.matches[target][source] = match, match.swap_images()

    def verify_pair(self, row: int, other_row: int) -> CopyMatch | None:
        """Return the match of two rows, verifying them now if the graph has no edge between them."""
        if match := self.matches[row].get(other_row):
            return match
        example, image = self.view.get_image(row), self.view.get_image(other_row)
        return self._verifier.verify_stored_pair(example, image, Candidate(other_row))

    def _get_node_index(self, row: int) -> int:
        return int(self._node_rows.searchsorted(row))


def _find_exact_duplicates(view: IndexView, file_rows: list[int]) -> dict[int, list[int]]:
    """Group `file_rows` by hash. A key is the row whose id has the fewest copy markers, and its value the others."""

    def get_sort_key(row: int) -> tuple[int, str]:
        image_id = view.get_id(row)
        return count_copy_markers(image_id), image_id

    row_by_hash: dict[bytes, int] = {}
    duplicates = defaultdict(list)
    for rows in batched(sorted(file_rows, key=get_sort_key), 1000, strict=False):
        for row, image in zip(rows, view.get_images(np.array(rows)), strict=True):
            if (representative := row_by_hash.setdefault(bytes.fromhex(image.sha256), row)) != row:
                duplicates[representative].append(row)
    return dict(duplicates)
