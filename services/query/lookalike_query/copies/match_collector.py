"""Verifies streams of candidates for one query, each until too many of them fail consecutively."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor

from lookalike.matching.verification import CopyMatch
from lookalike_query.copies.exact_duplicates import get_content_key, list_identical_rows
from lookalike_query.copies.verifier import Candidate
from lookalike_query.index.base import IndexView, Selection

MAX_ALIGNED_FAILURES = 6
"""Aligned images that are no copies share a watermark or a template, and there may be any number of those."""
MAX_NEIGHBOR_FAILURES = 4
WINDOW_COST = 3
"""A window counts as this many failures, because its original must be decoded."""
MAX_CONCURRENT_VERIFICATIONS = 4


class MatchCollector:
    """Collects the `matches` in `selection` by row. Exact duplicates are verified once, and no candidate twice.

    `check_progress` is called after each verification, and may raise. The results do not depend on the order in which
    the tasks of `executor` finish.
    """

    def __init__(
        self,
        view: IndexView,
        selection: Selection,
        verify_candidate: Callable[[Candidate], CopyMatch | None],
        executor: Executor | None = None,
        check_progress: Callable[[int], None] = lambda match_count: None,
    ) -> None:
        self._view, self._selection, self._executor = view, selection, executor
        self._verify_candidate, self._check_progress = verify_candidate, check_progress
        self.matches: dict[int, CopyMatch] = {}
        self._failed_keys: set[tuple[object, ...]] = set()

    def verify_candidates(self, candidates: Iterable[Candidate], max_failures: int) -> None:
        """Add the matches among `candidates`, until `max_failures` have failed since the last match."""

        def verify_candidate(candidate: Candidate) -> tuple[Candidate, CopyMatch | None]:
            return candidate, self._verify_candidate(candidate)

        candidates = self._skip_repeated(candidates)
        results = (
            self._executor.map(verify_candidate, candidates, buffersize=MAX_CONCURRENT_VERIFICATIONS)
            if self._executor
            else map(verify_candidate, candidates)
        )
        failure_count = 0
        for candidate, match in results:
            failure_count += WINDOW_COST if candidate.window else 1
            if match is None:
                self._failed_keys.add(self._get_key(candidate))
            elif candidate.row not in self.matches:
                content_key = get_content_key(self._view.get_image(candidate.row))
                self.matches |= dict.fromkeys(list_identical_rows(self._view, self._selection, content_key), match)
                failure_count = 0
            if failure_count >= max_failures:
                return
            self._check_progress(len(self.matches))

    def _skip_repeated(self, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
        seen_keys, matched_rows = set(self._failed_keys), set(self.matches)
        for candidate in candidates:
            if candidate.row not in matched_rows and (key := self._get_key(candidate)) not in seen_keys:
                seen_keys.add(key)
                yield candidate

    def _get_key(self, candidate: Candidate) -> tuple[object, ...]:
        """Return a key that is equal for candidates with the same outcome."""
        return get_content_key(self._view.get_image(candidate.row)), candidate.window, candidate.needs_keypoints
