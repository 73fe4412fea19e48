"""Builds groups from verified pairs. Every member is a copy of the group's primary image, and all share one area.

The primary image is the one with the relation `keep`.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from lookalike.matching.homography import (
    UNIT_SQUARE,
    Polygon,
    compute_area,
    compute_overlap,
    get_corners,
    make_rect_transform,
)
from lookalike.matching.photometric import detect_seams
from lookalike.matching.registration import get_size
from lookalike.matching.verification import MIN_OVERLAP, NO_KEYPOINTS_CONFIG, CopyMatch
from lookalike.storage.repositories.duplicates import GroupMember, Relation
from lookalike_query.copies.verifier import UNAVAILABLE_IMAGE_ERRORS, CopyVerifier
from lookalike_query.duplicates.comparisons import FileComparator
from lookalike_query.duplicates.match_graph import MatchGraph
from lookalike_query.duplicates.names import count_copy_markers

type Members = list[tuple[int, Relation]]

MIN_EXTRA_AREA = 0.1
"""The difference in content, as a fraction of the common area, above which content outranks resolution."""
_CANVAS_SIZE = (1000, 1000)
"""OpenCV's tolerances suit pixel coordinates, and not a unit square."""
_RELATION_ORDER = ("keep", "identical", "same", "partial")


@dataclass(slots=True)
class _Group:
    """Copies of one primary image that all show `common_polygon`, in `_CANVAS_SIZE` coordinates."""

    common_polygon: Polygon
    members: Members = field(default_factory=list)

    def try_intersect(self, polygon: Polygon) -> bool:
        """Intersect `common_polygon` with `polygon` if they overlap by `MIN_OVERLAP`, and return whether they do."""
        area, vertices = cv2.intersectConvexConvex(self.common_polygon.astype(np.float32), polygon.astype(np.float32))
        if area < MIN_OVERLAP * min(compute_area(self.common_polygon), compute_area(polygon)):
            return False
        self.common_polygon = np.asarray(vertices, np.float64).reshape(-1, 2)
        return True


class GroupBuilder:
    """Builds the duplicate groups of a complete `graph`."""

    def __init__(self, graph: MatchGraph, verifier: CopyVerifier) -> None:
        self._graph, self._view, self._verifier = graph, graph.view, verifier
        self._comparator = FileComparator(graph.view, verifier.image_loader)
        self._derived_rows: set[int] = set()
        """Rows that are a re-encoding, a rescaling or a mirror of another row."""
        self._copy_counts = Counter({row: len(duplicates) for row, duplicates in graph.exact_duplicates.items()})
        """The number of identical or redundant copies of each row. An original tends to have more than its mirror."""
        self._final_rows: set[int] = set()
        """Rows that are primary or deletable in some group, and so can be neither in another."""
        self.groups: list[list[GroupMember]] = []

    def build_groups(self) -> Iterator[None]:
        """Fill `groups`, largest first, yielding after each slow step."""
        graph, loss_counts = self._graph, Counter[int]()
        yield from self._find_derived_rows()
        for row, matches in graph.matches.items():
            for other_row, match in matches.items():
                if row < other_row:
                    loss_counts[self._select_inferior_row(row, other_row, match)] += 1
                    yield
        ranked_rows = sorted(
            {*graph.matches, *graph.exact_duplicates},
            key=lambda row: (row in self._derived_rows, loss_counts[row], self._get_preference_key(row)),
        )
        assigned_rows: set[int] = set()
        for row in ranked_rows:
            if row not in assigned_rows:
                yield from self._group_copies(row, assigned_rows)
        for row in ranked_rows:
            if row not in self._final_rows:
                yield from self._group_redundant_copies(row)
        self.groups.sort(key=lambda group: (-len(group), group[0]["id"], group[1]["id"]))

    def _find_derived_rows(self) -> Iterator[None]:
        """Fill `_derived_rows` and `_copy_counts`, yielding after each pair."""
        for row, matches in self._graph.matches.items():
            for other_row, match in matches.items():
                if self._comparator.find_derived_row(row, other_row, match) == other_row:
                    self._derived_rows.add(other_row)
                self._copy_counts[row] += self._comparator.is_redundant(row, other_row, match)
                yield

    def _group_copies(self, primary_row: int, assigned_rows: set[int]) -> Iterator[None]:
        """Add the groups of `primary_row` and its unassigned copies, and add those rows to `assigned_rows`."""
        # A copy of a copy must itself match the primary image, so membership is not transitive.
        copies, queue, visited_rows = {}, [primary_row], {primary_row}
        for member_row in queue:
            for row in self._list_neighbors(member_row, visited_rows, assigned_rows):
                visited_rows.add(row)
                if match := self._graph.verify_pair(primary_row, row):
                    copies[row] = match
                    queue.append(row)
                    if self._comparator.is_redundant(primary_row, row, match):
                        self._final_rows.add(row)
                yield
        assigned_rows.update(queue)
        for group in self._split_by_overlap(primary_row, copies):
            self._add_group(primary_row, group.members)

    def _group_redundant_copies(self, primary_row: int) -> Iterator[None]:
        """Add a group for `primary_row`, which is `partial` in another group, if it has redundant copies of its own."""
        members, queue, visited_rows = self._list_identical_members(primary_row), [primary_row], {primary_row}
        for member_row in queue:
            for row in self._list_neighbors(member_row, visited_rows, self._final_rows):
                visited_rows.add(row)
                match = self._graph.verify_pair(primary_row, row)
                if match and self._comparator.is_redundant(primary_row, row, match):
                    self._final_rows.add(row)
                    queue.append(row)
                    members += self._expand_node(row, "same")
                yield
        self._add_group(primary_row, members)

    def _list_neighbors(self, row: int, visited_rows: set[int], excluded_rows: set[int]) -> list[int]:
        neighbors = self._graph.matches[row]
        return [neighbor for neighbor in neighbors if neighbor not in visited_rows and neighbor not in excluded_rows]

    def _expand_node(self, row: int, relation: Relation) -> Members:
        """Return `row` and its exact duplicates as members with `relation`."""
        return [(member_row, relation) for member_row in (row, *self._graph.exact_duplicates.get(row, ()))]

    def _list_identical_members(self, primary_row: int) -> Members:
        """Return the exact duplicates of `primary_row`. Each is `partial` if either file changed after indexing."""
        rows = self._graph.exact_duplicates.get(primary_row, ())
        is_intact = bool(rows) and self._comparator.is_unchanged(primary_row)
        return [(row, "identical" if is_intact and self._comparator.is_unchanged(row) else "partial") for row in rows]

    def _split_by_overlap(self, primary_row: int, copies: dict[int, CopyMatch]) -> list[_Group]:
        """Split `copies` by the area that they show. Two images in a collage are copies of it, not of each other."""
        groups = [_Group(get_corners(_CANVAS_SIZE), self._list_identical_members(primary_row))]
        canvas_transform = make_rect_transform(UNIT_SQUARE, 0, 0, *_CANVAS_SIZE)
        for row in sorted(copies, key=lambda row: (-copies[row].score, self._get_preference_key(row))):
            match = copies[row]
            if overlap := compute_overlap(canvas_transform @ match.swap_images().matrix, UNIT_SQUARE, _CANVAS_SIZE):
                if not (group := next((group for group in groups if group.try_intersect(overlap.polygon)), None)):
                    groups.append(group := _Group(overlap.polygon))
                is_redundant = self._comparator.is_redundant(primary_row, row, match)
                group.members += self._expand_node(row, "same" if is_redundant else "partial")
        return groups

    def _add_group(self, primary_row: int, members: Members) -> None:
        """Append a group, ordered by relation, unless `members` is empty."""
        if not members:
            return
        self._final_rows.add(primary_row)
        all_members: Members = [(primary_row, "keep"), *members]
        group = []
        for row, relation in sorted(all_members, key=lambda member: _RELATION_ORDER.index(member[1])):
            image = self._view.get_image(row)
            group.append(GroupMember(id=image.id, token=image.token, sha256=image.sha256, relation=relation))
        self.groups.append(group)

    def _select_inferior_row(self, row: int, other_row: int, match: CopyMatch) -> int:
        """Return the row with clearly less content, or otherwise the one with the higher preference key."""
        difference = self._measure_extra_area(other_row, match) - self._measure_extra_area(row, match.swap_images())
        if abs(difference) > MIN_EXTRA_AREA:
            return row if difference > 0 else other_row
        return max(row, other_row, key=self._get_preference_key)

    def _measure_extra_area(self, row: int, match: CopyMatch) -> float:
        """Return the area of `row` outside `match`, as a fraction of the overlap.

        It is negative if seams show that the area is a surrounding page, a border or black corners.
        """
        overlap = compute_overlap(match.matrix, UNIT_SQUARE, UNIT_SQUARE)
        if overlap is None or (extra_area := 1 / overlap.image_fraction - 1) < MIN_EXTRA_AREA / 2:
            return 0
        try:
            pixels = self._verifier.load_input(self._view.get_image(row), config=NO_KEYPOINTS_CONFIG).load_pixels()
        except UNAVAILABLE_IMAGE_ERRORS:
            return 0
        seams = detect_seams(pixels, overlap.polygon * get_size(pixels))
        return -extra_area if 2 * sum(seams) > len(seams) else extra_area

    def _get_preference_key(self, row: int) -> tuple[int, int, int, int, str]:
        """Return a sort key under which the better primary image comes first."""
        image = self._view.get_image(row)
        pixel_count = image.width * image.height
        return -pixel_count, count_copy_markers(image.id), -self._copy_counts[row], -image.bytes, image.id
