"""One run of the duplicate job, in short steps and with checkpoints from which another worker can resume."""

import time
from collections.abc import Iterator

import numpy as np

from lookalike.matching.verification import CopyMatch
from lookalike.storage.leases import Lease
from lookalike.storage.repositories.duplicates import Checkpoint, DuplicateRepository, StoredMatch
from lookalike_query.copies.verifier import CopyVerifier
from lookalike_query.duplicates.grouping import GroupBuilder
from lookalike_query.duplicates.match_graph import MatchGraph
from lookalike_query.index.base import IndexView

CHECKPOINT_INTERVAL_S = 1


def run_steps(repository: DuplicateRepository, lease: Lease, view: IndexView, verifier: CopyVerifier) -> Iterator[None]:
    """Find and store the duplicate groups of `view`, yielding after each step. Stop early if `lease` is lost."""
    graph = MatchGraph(view, verifier)
    for checkpoint in repository.iterate_checkpoints(lease):
        _restore_checkpoint(graph, checkpoint)
    checkpoints: list[Checkpoint] = []

    def save_progress() -> bool:
        has_lease = repository.record_progress(
            lease, graph.file_count - graph.pending_count, graph.file_count, checkpoints
        )
        checkpoints.clear()
        return has_lease

    next_save_time = 0.0
    for row in graph.iterate_pending_rows():
        checkpoints.append(_create_checkpoint(view, row, graph.examine_row(row)))
        if time.monotonic() >= next_save_time:
            if not save_progress():
                return
            next_save_time = time.monotonic() + CHECKPOINT_INTERVAL_S
        yield
    if save_progress():
        builder = GroupBuilder(graph, verifier)
        yield from builder.build_groups()
        repository.finish_run(lease, graph.file_count, builder.groups)


def _create_checkpoint(view: IndexView, row: int, matches: dict[int, CopyMatch]) -> Checkpoint:
    image, other_images = view.get_image(row), map(view.get_image, matches)
    stored_matches = [
        StoredMatch(id=other_image.id, token=other_image.token, matrix=match.matrix.tolist(), score=match.score)
        for other_image, match in zip(other_images, matches.values(), strict=True)
    ]
    return Checkpoint(id=image.id, token=image.token, links=stored_matches)


def _restore_checkpoint(graph: MatchGraph, checkpoint: Checkpoint) -> None:
    """Add the matches of `checkpoint` to `graph`, except for images that have since been deleted or replaced."""
    if (row := _find_unchanged_row(graph.view, checkpoint)) is not None:
        matches = {
            other_row: CopyMatch(np.array(stored_match["matrix"]), stored_match["score"])
            for stored_match in checkpoint["links"]
            if (other_row := _find_unchanged_row(graph.view, stored_match)) is not None
        }
        graph.add_matches(row, matches)


def _find_unchanged_row(view: IndexView, reference: Checkpoint | StoredMatch) -> int | None:
    """Return the row with the id and token of `reference`, or None if there is none."""
    row = view.find_row(reference["id"])
    return row if row is not None and view.get_image(row).token == reference["token"] else None
