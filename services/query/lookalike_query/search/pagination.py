"""Converts a ranking to a page with one hit per image, applying `min_score`, `group_by`, `offset` and `limit`."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice, takewhile

import numpy as np

from lookalike.domain.file_fields import FILE_FIELDS
from lookalike.domain.filters import FieldValue, Not, OneOf, flatten_file_fields, flatten_metadata
from lookalike.imaging.boxes import FULL_IMAGE_BOX
from lookalike.messaging.messages import Hit
from lookalike.models import Query
from lookalike.ranking.corpus import Ranking
from lookalike_query.index.base import IndexedImage, IndexView, Selection, argsort_with_ids, parse_row_key

type Ranker = Callable[[Selection, int], Ranking]
"""Ranks a selection to at least a given depth."""

GROUPED_DEPTH = 4000
"""The depth after which a search excludes the images and groups that it has seen, and ranks the remaining rows."""
DEPTH_GROWTH_FACTOR = 4
HIT_BATCH_SIZE = 100


def list_field_values(hit: Hit, fields: Collection[str]) -> list[FieldValue]:
    """Return the scalar values of the metadata fields and file `fields` in `hit`."""
    values = []
    if any(field in FILE_FIELDS for field in fields):
        values += flatten_file_fields(json.loads(hit["file"]))
    if any(field not in FILE_FIELDS for field in fields):
        values += flatten_metadata(json.loads(hit["metadata"]))
    return [value for value in values if value.field in fields and value.term != "{}"]


class GroupFilter:
    """Accepts the first hit of each value of `field`. A hit without a value is always accepted."""

    def __init__(self, field: str) -> None:
        self.field = field
        self.seen_terms: set[str] = set()

    def accept_hit(self, hit: Hit) -> bool:
        """Return whether `hit` shares no value with an accepted hit, and if so record its values."""
        terms = {value.term for value in list_field_values(hit, [self.field])}
        if not self.seen_terms.isdisjoint(terms):
            return False
        self.seen_terms |= terms
        return True


def rank_page(view: IndexView, ranker: Ranker, selection: Selection, query: Query) -> list[Hit]:
    """Rank `selection` with `ranker`, and return the page that `query` requests."""
    if query.group_by is None:
        return paginate_hits(_iterate_best_hits(view, ranker, selection, query.offset + query.limit, None), query)
    group_filter = GroupFilter(query.group_by)
    hits = _iterate_best_hits(view, ranker, selection, GROUPED_DEPTH // 4, group_filter)
    return paginate_hits(hits, query, group_filter)


def paginate_hits(hits: Iterable[Hit], query: Query, group_filter: GroupFilter | None = None) -> list[Hit]:
    """Return the page that `query` requests from `hits`, which are in descending score order and consumed lazily.

    Only the first hit of each image counts.
    """
    hits = _drop_repeated_images(hits)
    if (min_score := query.min_score) is not None:
        hits = takewhile(lambda hit: hit["score"] >= min_score, hits)
    if query.group_by is not None:
        hits = filter((group_filter or GroupFilter(query.group_by)).accept_hit, hits)
    return list(islice(hits, query.offset, query.offset + query.limit))


def create_hit(image: IndexedImage, score: float, box: Iterable[int]) -> Hit:
    """Return the hit of `image`. `box` is x, y, width and height, in pixels."""
    return Hit(
        id=image.id,
        frame=image.frame,
        score=score,
        token=image.token,
        metadata=image.metadata,
        file=image.file,
        width=image.width,
        height=image.height,
        box=dict(zip(("x", "y", "width", "height"), box, strict=True)),
    )


def _drop_repeated_images(hits: Iterable[Hit]) -> Iterator[Hit]:
    seen_ids: set[str] = set()
    for hit in hits:
        if hit["id"] not in seen_ids:
            seen_ids.add(hit["id"])
            yield hit


def _iterate_best_hits(
    view: IndexView, ranker: Ranker, selection: Selection, depth: int, group_filter: GroupFilter | None
) -> Iterator[Hit]:
    """Yield the best hit of each image by descending score, ranking to `depth` rows at first and deeper on demand.

    A long document or a large group can fill any depth, so those seen within `GROUPED_DEPTH` are then excluded.
    """
    max_score, first_depth = math.inf, depth
    seen_ids: set[str] = set()
    while True:
        for hit in _iterate_hits(view, ranking := ranker(selection, depth), depth, seen_ids):
            if ranking.tiers is None:
                # These scores may depend on the selection, but must not increase from one iteration to the next.
                hit["score"] = max_score = min(hit["score"], max_score)
            yield hit
        if len(ranking.rows) < depth:
            return
        if depth < GROUPED_DEPTH:
            depth = min(DEPTH_GROWTH_FACTOR * depth, GROUPED_DEPTH)
        else:
            unseen_groups = Not(OneOf(group_filter.field, tuple(group_filter.seen_terms))) if group_filter else None
            selection, depth = selection.select_images(unseen_groups, seen_ids), first_depth
            if selection.is_empty:
                return


def _iterate_hits(view: IndexView, ranking: Ranking, depth: int, seen_ids: set[str]) -> Iterator[Hit]:
    """Yield the first hit of each image that is not in `seen_ids`, among the first `depth` rows, and add its id."""
    order = argsort_with_ids(ranking.sort_keys, ranking.rows, view.get_id)[:depth]
    best_indices = []
    for index, row in zip(order.tolist(), ranking.rows[order].tolist(), strict=True):
        if (image_id := parse_row_key(view.get_id(row))[0]) not in seen_ids:
            seen_ids.add(image_id)
            best_indices.append(index)
    for start in range(0, len(best_indices), HIT_BATCH_SIZE):
        indices = best_indices[start : start + HIT_BATCH_SIZE]
        boxes = np.tile(FULL_IMAGE_BOX, (len(indices), 1)) if ranking.boxes is None else ranking.boxes[indices]
        images, scores = view.get_images(ranking.rows[indices]), ranking.scores[indices].tolist()
        for image, score, box in zip(images, scores, boxes.tolist(), strict=True):
            left, top, right, bottom = image.to_frame_box(box)
            x, width = convert_to_pixel_span(left, right, image.width)
            y, height = convert_to_pixel_span(top, bottom, image.height)
            yield create_hit(image, score, (x, y, width, height))


def convert_to_pixel_span(start: float, end: float, size: int) -> tuple[int, int]:
    """Convert fractions of `size` to a pixel offset and length, clamped to the image and to at least one pixel."""
    offset = min(max(round(start * size), 0), size - 1)
    return offset, max(min(round(end * size), size) - offset, 1)
