"""Runs one step of a search task: validates it against the index, then ranks or requests training."""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import cast

from lookalike.descriptors.base import Descriptor, TextDescriptor
from lookalike.domain.filters import Filter, IdIn, OneOf, encode_term, parse_filter
from lookalike.domain.limits import check_count
from lookalike.domain.visibility import create_unavailable_image_error
from lookalike.errors import ConflictError, InvalidError, NotFoundError, OverloadError
from lookalike.imaging.arrays import Floats
from lookalike.messaging.messages import Hit, LearnTask, Reply, SearchTask
from lookalike.methods import check_descriptors
from lookalike.models import BoxedLabel, Query, normalize_label
from lookalike.ranking.corpus import Example, Ranker, Ranking
from lookalike.ranking.strategies import get_strategy
from lookalike.ranking.text_search import (
    TEXT_VECTOR_KEY,
    rank_by_example_and_text,
    rank_by_text,
    select_pseudo_positives,
)
from lookalike.storage.catalog import Catalog
from lookalike_query.copies.search import CopySearch
from lookalike_query.index.base import IndexView, Selection, parse_row_key
from lookalike_query.replication.replica import Replica
from lookalike_query.search.facets import add_facets, widen_query
from lookalike_query.search.method_index import MethodIndex
from lookalike_query.search.pagination import rank_page
from lookalike_query.search.previews import create_preview
from lookalike_query.search.query_images import QueryImage, QueryImageLoader

_COPIES_WITHOUT_EXAMPLE = "The method `copies` needs an `id`, a `url` or a file to find copies of."
_NOTHING_TO_SEARCH_BY = (
    "None of the `positive` images is in the collection and ready, so there is nothing to search by. "
    "Give `text`, an `id`, a `url` or a file as well."
)


@dataclass(frozen=True, slots=True)
class SearchHandler:
    """Handles search tasks of every method. Thread-safe."""

    catalog: Catalog
    replica: Replica
    image_loader: QueryImageLoader
    copy_search: CopySearch

    def run_step(self, task: SearchTask, read_file: Callable[[], bytes]) -> Reply | LearnTask:
        """Return the reply to `task`, or a task for the feedback service if a concept must be learned first.

        `read_file` returns the query file, and is called only if `task.has_file`.
        """
        if task.is_preview:
            return Reply([], preview=create_preview(self.image_loader, read_file(), task.query.frame or 0))
        with self.replica.pin_collection(task.collection):
            if not task.query.facets:
                return self._run_search(task, task.query, read_file)
            message = self._run_search(task, widen_query(task.query), read_file)
        return add_facets(message, task.query) if isinstance(message, Reply) else message

    def _run_search(self, task: SearchTask, query: Query, read_file: Callable[[], bytes]) -> Reply | LearnTask:
        """Run `task` for the page that `query` requests."""
        timeout_s = max(task.deadline - time.time(), 0)
        synchronizer = self.replica.get_synchronizer(task.collection, task.revision, timeout_s)
        view, generation = synchronizer.view, synchronizer.generation
        check_descriptors(task.method, generation.descriptors)
        index = MethodIndex(view, task.method)
        descriptor, strategy = index.descriptor, get_strategy(index.descriptor)
        positive_labels, negative_labels = _normalize_labels(query.positive), _normalize_labels(query.negative)
        labeled_ids = [label.id for label in (*positive_labels, *negative_labels)]
        example_ids = [query.id] if query.id else []
        visible = view.select_images(_parse_key_filter(task.key_filter) if task.key_filter else None)
        group_ids = self._list_group_ids(view, visible, query)
        excluded_ids = [*example_ids, *group_ids, *labeled_ids, *query.exclude]
        selection = visible.select_images(parse_filter(query.filter) if query.filter else None, excluded_ids)

        def rank_hits(rank_corpus: Ranker) -> list[Hit]:
            def rank_selection(subset: Selection, depth: int) -> Ranking:
                return rank_corpus(index.create_corpus(subset), depth)

            return [] if selection.is_empty else rank_page(view, rank_selection, selection, query)

        # A concept is valid only in the generation in which it was learned.
        if (concept := task.concept) is not None and task.generation == generation.number:
            if selection.is_empty:
                return Reply([], task.skipped)
            ranker = strategy.create_ranker(index.create_corpus(visible), concept)
            return Reply(rank_hits(ranker), task.skipped)

        visible_ids = _list_ids(view, visible.select_images(IdIn((*example_ids, *labeled_ids))))
        skipped_ids = tuple(dict.fromkeys(image_id for image_id in labeled_ids if image_id not in visible_ids))
        if task.key_filter and query.id and query.id not in visible_ids:
            raise create_unavailable_image_error(query.id)
        query_image = self._load_query_image(task, index, read_file)
        positive_labels = [label for label in positive_labels if label.id in visible_ids]
        positive_labels += _normalize_labels(group_ids.difference(labeled_ids))
        negative_labels = [label for label in negative_labels if label.id in visible_ids]
        if query_image is None and (task.method == "copies" or not (positive_labels or query.text)):
            raise InvalidError(_COPIES_WITHOUT_EXAMPLE if task.method == "copies" else _NOTHING_TO_SEARCH_BY)
        if query_image and task.method == "copies":
            return Reply(self.copy_search.find_copies(view, selection, query_image, query, task.deadline), skipped_ids)

        text_vector = None if query.text is None else cast("TextDescriptor", descriptor).encode_text(query.text)
        example = self.image_loader.create_example(query_image, index, query.box) if query_image else None
        # Half of the remaining time is left for training and ranking.
        extraction_deadline = (time.time() + task.deadline) / 2
        positives = self._create_examples(positive_labels, index, extraction_deadline)
        negatives = self._create_examples(negative_labels, index, extraction_deadline)
        if not (positives or negatives):
            return Reply(rank_hits(_select_first_ranking(descriptor, example, text_vector)), skipped_ids)
        if selection.is_empty:
            return Reply([], skipped_ids)
        # The concept is learned from all visible images, so that the query's filter and exclusions affect no score.
        corpus = index.create_corpus(visible)
        if not (example or positives) and text_vector is not None:
            # If the negatives cover all distinct images, they are the only examples of the text.
            positives = select_pseudo_positives(corpus, descriptor, text_vector, negatives) or negatives[:1]
        example, positives, negatives = strategy.trim_labels(example, positives, negatives)
        context = strategy.build_context(corpus, example, positives, negatives)
        if text_vector is not None:
            context |= {TEXT_VECTOR_KEY: text_vector}
        next_task = replace(task, concept=None, generation=generation.number, skipped=skipped_ids)
        return LearnTask(next_task, generation.descriptors, example, positives, negatives, context)

    def _list_group_ids(self, view: IndexView, visible: Selection, query: Query) -> set[str]:
        """Return the ids of the `visible` images in `query.group`. Raise NotFoundError if that group has none."""
        if query.group is None or query.group_by is None:
            return set()
        term = encode_term(query.group)
        group_ids = _list_ids(view, visible.select_images(OneOf(query.group_by, (term,))))
        if not group_ids:
            raise NotFoundError(f'No searchable image has the `{query.group_by}` {term}. Note that 42 and "42" differ.')
        label_count = len(group_ids) + len(query.positive) + len(query.negative)
        check_count(label_count, "The number of labels and images in `group`", self.image_loader.settings, "max_labels")
        return group_ids

    def _load_query_image(
        self, task: SearchTask, index: MethodIndex, read_file: Callable[[], bytes]
    ) -> QueryImage | None:
        """Return the image that `task` gives by file or id, or None if it has only labels."""
        if task.has_file:
            return self.image_loader.load_file(read_file(), task.query.frame or 0)
        if task.query.id is None:
            return None
        if query_image := self.image_loader.load_stored_image(index, task.query.id, task.query.frame or 0):
            return query_image
        image = self.catalog.images.get_image(task.collection, task.query.id)
        if image.status == "failed":
            raise ConflictError(f"The image {image.id!r} failed, so it cannot be an example. {image.error}")
        raise ConflictError(f"The image {image.id!r} is not ready yet. Search again once its status is `ready`.")

    def _create_examples(self, labels: list[BoxedLabel], index: MethodIndex, deadline: float) -> list[Example]:
        """Return an example for each label whose image is in `index`. Raise OverloadError after `deadline`."""
        examples = []
        for label in labels:
            if time.time() > deadline:
                raise OverloadError(
                    "Feature extraction for the labels' boxes timed out. Try again: the completed boxes are cached."
                )
            if query_image := self.image_loader.load_stored_image(index, label.id, label.frame or 0):
                examples.append(self.image_loader.create_example(query_image, index, label.box))
        return examples


@lru_cache(32)
def _parse_key_filter(filter_json: str) -> Filter:
    return parse_filter(json.loads(filter_json))


def _list_ids(view: IndexView, selection: Selection) -> set[str]:
    return {parse_row_key(view.get_id(row))[0] for row in selection.list_rows().tolist()}


def _select_first_ranking(descriptor: Descriptor, example: Example | None, text_vector: Floats | None) -> Ranker:
    """Return the function that ranks a corpus to a depth, for a search that has an example or text but no labels."""
    if text_vector is not None and example:
        return lambda corpus, depth: rank_by_example_and_text(corpus, descriptor, example, text_vector, depth)
    if text_vector is not None:
        return lambda corpus, depth: rank_by_text(corpus, descriptor, text_vector, depth)
    return lambda corpus, depth: get_strategy(descriptor).rank_by_example(corpus, cast("Example", example), depth)


def _normalize_labels(labels: Iterable[str | BoxedLabel]) -> list[BoxedLabel]:
    """Deduplicate and sort `labels`, so that the results do not depend on their order."""
    unique_labels = {(label.id, label.frame or 0, repr(label.box)): label for label in map(normalize_label, labels)}
    return [unique_labels[key] for key in sorted(unique_labels)]
