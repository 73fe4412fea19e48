"""Compares the original files of a view's images in a decoder process, once per pair."""

from functools import partial
from hashlib import sha256

import numpy as np

from lookalike.errors import UnreadableError
from lookalike.matching.equivalence import Comparison, Orientation, compare_files, is_scaled_size
from lookalike.matching.global_match import make_dihedral_matrix
from lookalike.matching.verification import CopyMatch
from lookalike_query.copies.verifier import UNAVAILABLE_IMAGE_ERRORS
from lookalike_query.index.base import IndexView
from lookalike_query.search.query_images import QueryImageLoader

MAX_ALIGNMENT_ERROR = 0.02
MIN_MATCH_SCORE = 0.9
_ORIENTATIONS = [(is_mirrored, turn_count) for is_mirrored in (False, True) for turn_count in range(4)]


class FileComparator:
    """Compares pairs of rows. `match` has `row` as its query image. An unreadable file is not redundant or derived."""

    def __init__(self, view: IndexView, image_loader: QueryImageLoader) -> None:
        self._view, self._image_loader = view, image_loader
        self._cache: dict[tuple[int, int], Comparison] = {}

    def find_derived_row(self, row: int, other_row: int, match: CopyMatch) -> int | None:
        """Return whichever row is a re-encoding, rescaling or mirror of the other, or None if neither is."""
        pair, comparison = self._compare_rows(row, other_row, match)
        return None if comparison.original_index is None else pair[1 - comparison.original_index]

    def is_redundant(self, row: int, other_row: int, match: CopyMatch) -> bool:
        """Return whether deleting `other_row` loses no information while `row` remains."""
        pair, comparison = self._compare_rows(row, other_row, match)
        return pair.index(other_row) in comparison.redundant_indices

    def is_unchanged(self, row: int) -> bool:
        """Return whether the file still has its indexed hash. Only a file that is read in place can change."""
        try:
            if self._view.get_image(row).path is not None:
                self._read_original(row)
        except UNAVAILABLE_IMAGE_ERRORS:
            return False
        return True

    def _compare_rows(self, row: int, other_row: int, match: CopyMatch) -> tuple[tuple[int, int], Comparison]:
        """Return the two rows in the order in which they were first compared, and that comparison."""
        if (other_row, row) in self._cache:
            return (other_row, row), self._cache[other_row, row]
        if (row, other_row) not in self._cache:
            comparison = Comparison()
            if orientation := self._find_orientation(row, other_row, match):
                try:
                    files = self._read_original(row), self._read_original(other_row)
                    decoder_pool = self._image_loader.decoder_pool
                    comparison = decoder_pool.run_in_process(partial(compare_files, *files, orientation))
                except (*UNAVAILABLE_IMAGE_ERRORS, MemoryError):
                    comparison = Comparison()
            self._cache[row, other_row] = comparison
        return (row, other_row), self._cache[row, other_row]

    def _find_orientation(self, row: int, other_row: int, match: CopyMatch) -> Orientation | None:
        """Return the orientation of `match`, or None if it or the sizes show a crop, a stretch or a strong edit."""
        if match.score < MIN_MATCH_SCORE:
            return None
        image, other_image = self._view.get_image(row), self._view.get_image(other_row)
        for orientation in _ORIENTATIONS:
            alignment_error = np.abs(match.matrix - make_dihedral_matrix(orientation) * match.matrix[2, 2]).max()
            if alignment_error <= MAX_ALIGNMENT_ERROR:
                width, height = other_image.width, other_image.height
                rotated_size = (height, width) if orientation[1] % 2 else (width, height)
                smaller_size, larger_size = sorted([(image.width, image.height), rotated_size])
                return orientation if is_scaled_size(larger_size, smaller_size) else None
        return None

    def _read_original(self, row: int) -> bytes:
        """Return the original file of `row`. Raise UnreadableError if its hash has changed."""
        image = self._view.get_image(row)
        data = self._image_loader.read_original(image)
        if sha256(data).hexdigest() != image.sha256:
            raise UnreadableError(f"The SHA-256 of the file of {image.id!r} differs from the indexed {image.sha256}.")
        return data
