"""Checks every frame of an image against references or a concept, and keeps the best finding for each pair of ids."""

import faulthandler
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched

import numpy as np

from lookalike.descriptors.base import FeatureBatch
from lookalike.domain.records import Document
from lookalike.domain.watches import Finding
from lookalike.imaging.boxes import FULL_IMAGE_BOX
from lookalike.matching.verification import CopyMatch
from lookalike.ranking.corpus import Concept
from lookalike.ranking.saved_concept import score_images
from lookalike_query.copies.hits import describe_match
from lookalike_query.copies.stored import StoredCopyFinder
from lookalike_query.index.base import IndexedImage, IndexView
from lookalike_query.search.method_index import MethodIndex
from lookalike_query.search.pagination import convert_to_pixel_span

GEOMETRY_FIELDS = ("score", "box", "polygon", "overlap", "angle", "scale", "mirrored", "transform")
SCORING_BATCH_SIZE = 100


@dataclass(frozen=True, slots=True)
class CopyChecker:
    """Finds the copies of `reference_view` in `view`, starting from either side."""

    finder: StoredCopyFinder
    view: IndexView
    reference_view: IndexView
    is_same_collection: bool

    def check_task(self, task: Document, timeout_s: float) -> list[Finding]:
        """Return the findings of the image or reference that `task` names. `timeout_s` applies to each frame."""
        is_image = task["kind"] == "image"
        findings = []
        for row in (self.view if is_image else self.reference_view).find_frame_rows(task["id"]).tolist():
            with _exit_after_timeout(timeout_s):
                if is_image:
                    matches = self.finder.find_references(self.view, row, self.reference_view)
                    findings += [self._create_finding(row, other_row, match) for other_row, match in matches.items()]
                else:
                    matches = self.finder.find_images(self.reference_view, row, self.view)
                    findings += [self._create_finding(other_row, row, match) for other_row, match in matches.items()]
        return select_best_findings(filter(None, findings))

    def _create_finding(self, row: int, reference_row: int, match: CopyMatch) -> Finding | None:
        image, reference = self.view.get_image(row), self.reference_view.get_image(reference_row)
        if self.is_same_collection and image.id == reference.id:
            return None
        if (hit := describe_match(reference, match, (0, 0, image.width, image.height))) is None:
            return None
        return Finding(
            image_id=image.id,
            sha256=image.sha256,
            reference_id=reference.id,
            reference_sha256=reference.sha256,
            details=_describe_frame(image)
            | {f"reference_{name}": value for name, value in _describe_frame(reference).items()}
            | {name: _to_json_value(value) for name, value in hit.items() if name in GEOMETRY_FIELDS},
        )


def score_concept(index: MethodIndex, concept: Concept, min_score: float, image_ids: Sequence[str]) -> list[Finding]:
    """Return a finding for each of `image_ids` that has a frame with a score of at least `min_score`."""
    rows = [row for image_id in image_ids for row in index.view.find_frame_rows(image_id).tolist()]
    findings = []
    for batch in batched(rows, SCORING_BATCH_SIZE, strict=False):
        features = FeatureBatch.from_features([index.get_features(row) for row in batch])
        scores, boxes = score_images(index.descriptor, concept, features)
        for position in np.flatnonzero(scores.astype(np.float64) >= min_score).tolist():
            image = index.view.get_image(batch[position])
            left, top, right, bottom = image.to_frame_box(FULL_IMAGE_BOX if boxes is None else boxes[position].tolist())
            x, width = convert_to_pixel_span(left, right, image.width)
            y, height = convert_to_pixel_span(top, bottom, image.height)
            details = {"score": float(scores[position]), "box": {"x": x, "y": y, "width": width, "height": height}}
            findings.append(Finding(image_id=image.id, sha256=image.sha256, details=_describe_frame(image) | details))
    return select_best_findings(findings)


def select_best_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Return the finding with the highest score for each pair of ids. Of equal scores, the earliest frames win."""

    def get_sort_key(finding: Finding) -> tuple[float, int, int]:
        return -finding.details["score"], finding.details["frame"], finding.details.get("reference_frame", 0)

    best_findings: dict[tuple[str, str | None], Finding] = {}
    for finding in sorted(findings, key=get_sort_key):
        best_findings.setdefault((finding.image_id, finding.reference_id), finding)
    return list(best_findings.values())


def _describe_frame(image: IndexedImage) -> Document:
    return {"frame": image.frame, "figure": image.figure, "width": image.width, "height": image.height}


def _to_json_value(value: object) -> object:
    """Convert tuples to lists and NumPy scalars to numbers, so that a finding equals its stored form."""
    return value if isinstance(value, dict) else np.asarray(value).tolist()


@contextmanager
def _exit_after_timeout(timeout_s: float) -> Iterator[None]:
    """End the process if the block takes longer than `timeout_s`, even if it hangs in native code."""
    faulthandler.dump_traceback_later(timeout_s, exit=True, file=sys.stderr)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
