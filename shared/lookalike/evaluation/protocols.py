"""Evaluation protocols: which queries are sent to the server, and how the results are scored.

All randomness is seeded, so an evaluation is reproducible.
"""

import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import combinations, cycle

import numpy as np

from lookalike.client import Client, Item
from lookalike.client.results import Matches
from lookalike.errors import InvalidError
from lookalike.evaluation.captions import Captions
from lookalike.evaluation.dataset import Dataset
from lookalike.evaluation.metrics import (
    CUTOFFS,
    RECALL_CUTOFFS,
    Metrics,
    compute_column_means,
    compute_iou,
    compute_mean,
    score_ranking,
    score_relevance,
    score_thresholds,
    summarize_scores,
)
from lookalike.evaluation.transforms import COPY_TRANSFORMS, ROBUSTNESS_TRANSFORMS, Transform, transform_image
from lookalike.models import Method

type ProgressCallback = Callable[[str, int, int], None]
"""Receives the name of a step, the completed count and the total count."""

RANKING_DEPTH = 1000
FEEDBACK_ROUNDS = (1, 2, 3)
MIN_IOU = 0.5
_LABELS_PER_CLASS = 5
_THREAD_COUNT = 2
_COPY_ID_PREFIX = "copy-of/"
_COPY_JPEG_QUALITY = 70


def _sample_ids(image_ids: Iterable[str], min_stride: int, max_count: int) -> list[str]:
    """Return at most `max_count` evenly spaced items of `image_ids`, at least `min_stride` apart."""
    all_ids = list(image_ids)
    return all_ids[:: max(min_stride, math.ceil(len(all_ids) / max_count))]


@dataclass(frozen=True, slots=True)
class Protocols:
    """The search protocols. `search` is `Client.search`, bound to a collection that contains `dataset`."""

    dataset: Dataset
    search: Callable[..., Matches]
    max_queries: int
    report_progress: ProgressCallback

    def measure_ranking(self, method: Method) -> Metrics:
        """Score the initial ranking of `method`, with every fifth image as a query."""

        def fetch_ranking(query_id: str) -> list[tuple[str, float]]:
            return [(match.id, match.score) for match in self.search(id=query_id, method=method, limit=RANKING_DEPTH)]

        rankings = self._run_queries(f"{method}: ranking", fetch_ranking, self._sample_queries(5))
        scores = {
            query_id: score_ranking(self.dataset, query_id, dict(ranking)) for query_id, ranking in rankings.items()
        }
        return {"rank": summarize_scores(self.dataset, scores), "thresholds": score_thresholds(self.dataset, rankings)}

    def measure_feedback(self, method: Method) -> Metrics:
        """Score each round of relevance feedback with `method`, with every tenth image as a query.

        Each round labels the top five relevant and the top five irrelevant unlabeled results. Labeled images are
        never scored: `before2` is the initial ranking without the images that are labeled by round 2.
        """

        def simulate_feedback(query_id: str) -> dict[str, dict[str, float]]:
            search = partial(self.search, id=query_id, method=method, limit=RANKING_DEPTH)
            is_relevant = partial(self.dataset.is_relevant, query_id)
            initial_ids = latest_ids = search().ids
            positive_ids: list[str] = []
            negative_ids: list[str] = []
            scores = {}
            for round_number in FEEDBACK_ROUNDS:
                positive_ids += [image_id for image_id in latest_ids if is_relevant(image_id)][:_LABELS_PER_CLASS]
                negative_ids += [image_id for image_id in latest_ids if not is_relevant(image_id)][:_LABELS_PER_CLASS]
                latest_ids = search(positive=positive_ids, negative=negative_ids).ids
                labeled_ids = positive_ids + negative_ids
                scores[f"before{round_number}"] = score_ranking(self.dataset, query_id, initial_ids, labeled_ids)
                scores[f"round{round_number}"] = score_ranking(self.dataset, query_id, latest_ids, labeled_ids)
            return scores

        results = self._run_queries(f"{method}: feedback", simulate_feedback, self._sample_queries(10))
        return {
            stage: summarize_scores(self.dataset, {query_id: scores[stage] for query_id, scores in results.items()})
            for stage in next(iter(results.values()))
        }

    def measure_boxes(self, method: Method) -> Metrics:
        """Score box searches with `method`, with the first box of every third annotated image as a query.

        `located` is the fraction of the relevant top-ten results whose box has IoU ≥ `MIN_IOU` with an annotated box.
        """
        annotated_boxes = self.dataset.read_boxes()

        def score_box_query(query_id: str) -> tuple[dict[str, float], list[bool]]:
            matches = self.search(id=query_id, box=annotated_boxes[query_id][0], method=method, limit=RANKING_DEPTH)
            hits = []
            for match in matches[:10]:
                if match.id in annotated_boxes and self.dataset.is_relevant(query_id, match.id):
                    predicted_box = (match.box.x, match.box.y, match.box.width, match.box.height)
                    hits.append(any(compute_iou(predicted_box, box) >= MIN_IOU for box in annotated_boxes[match.id]))
            return score_ranking(self.dataset, query_id, matches.ids), hits

        query_ids = _sample_ids(annotated_boxes, 3, self.max_queries)
        results = self._run_queries(f"{method}: boxes", score_box_query, query_ids)
        summary = summarize_scores(self.dataset, {query_id: scores for query_id, (scores, _) in results.items()})
        return summary | {"located": compute_mean([hit for _, hits in results.values() for hit in hits])}

    def measure_robustness(self, method: Method) -> Metrics:
        """Return P@20 for each transform, applied to every fifth image. The original is excluded from the results."""
        precisions, rng, query_ids = {}, np.random.default_rng(0), self._sample_queries(5)
        for name, transform in ROBUSTNESS_TRANSFORMS.items():
            rankings = self._search_transformed_images(
                f"{method}: {name}", query_ids, transform, rng, jpeg_quality=90, method=method, limit=max(CUTOFFS) + 1
            )
            precisions[name] = compute_mean(
                [score_ranking(self.dataset, query_id, ranked_ids)["p20"] for query_id, ranked_ids in rankings.items()]
            )
        return precisions

    def measure_copies(self) -> Metrics:
        """Return the top-1 recall of `copies` for each transform, applied to every twentieth image.

        Every fifth image is also searched unmodified. Any result is a false positive, and is listed for review.
        """
        recalls, rng, query_ids = {}, np.random.default_rng(0), self._sample_queries(20)
        for name, transform in COPY_TRANSFORMS.items():
            rankings = self._search_transformed_images(
                f"copies: {name}", query_ids, transform, rng, jpeg_quality=_COPY_JPEG_QUALITY, method="copies", limit=1
            )
            recalls[name] = compute_mean([ranked_ids == [query_id] for query_id, ranked_ids in rankings.items()]) or 0.0
        false_positives = self._run_queries(
            "copies: false positives",
            lambda query_id: self.search(id=query_id, method="copies", limit=1).ids,
            self._sample_queries(5),
        )
        return recalls | {
            "found": compute_mean(list(recalls.values())),
            "false_alarms": compute_mean([bool(match_ids) for match_ids in false_positives.values()]),
            "alarms": [
                [str(self.dataset.paths.get(image_id, image_id)) for image_id in (query_id, *match_ids)]
                for query_id, match_ids in false_positives.items()
                if match_ids
            ],
        }

    def measure_photos(self, photos: Dataset) -> Metrics:
        """Return the fraction of `photos` whose top `copies` result is in the category of the same name."""

        def is_top_result_relevant(photo_id: str) -> bool:
            match_ids = self.search(photos.paths[photo_id], method="copies", limit=1).ids
            return [self.dataset.categories.get(match_id) for match_id in match_ids] == [photos.categories[photo_id]]

        query_ids = _sample_ids(photos.paths, 1, self.max_queries)
        hits = self._run_queries("copies: photos", is_top_result_relevant, query_ids)
        return {"shots": len(hits), "found": compute_mean(list(hits.values()))}

    def measure_category_names(self) -> Metrics:
        """Score a search by the name of each category, with `-` and `_` as spaces."""
        categories = _sample_ids(self.dataset.category_sizes, 1, self.max_queries)
        texts = {category: category.replace("-", " ").replace("_", " ") for category in categories}
        rankings, errors = self._search_texts("text: category names", texts, RANKING_DEPTH)
        scores = {
            category: score_relevance(
                [self.dataset.categories.get(image_id) == category for image_id in ranked_ids],
                self.dataset.category_sizes[category],
            )
            for category, ranked_ids in rankings.items()
        }
        return compute_column_means(list(scores.values())) | {
            "queries": len(scores),
            "skipped": errors,
            "categories": {category: compute_column_means([row]) for category, row in scores.items()},
        }

    def measure_captions(self, captions: Captions) -> Metrics:
        """Return the fraction of `captions` that rank one of their images within each of `RECALL_CUTOFFS`."""
        texts = {text: text for text in _sample_ids(captions.image_ids, 1, self.max_queries)}
        rankings, errors = self._search_texts("text: captions", texts, max(RECALL_CUTOFFS))
        scores = [
            {
                f"r{cutoff}": float(not captions.image_ids[text].isdisjoint(ranked_ids[:cutoff]))
                for cutoff in RECALL_CUTOFFS
            }
            for text, ranked_ids in rankings.items()
        ]
        return compute_column_means(scores) | {"queries": len(scores), "skipped": captions.skipped | errors}

    def _search_texts(
        self, step_name: str, texts: dict[str, str], limit: int
    ) -> tuple[dict[str, list[str]], dict[str, str]]:
        """Return the ranked ids by key of `texts`, and the error message by key for each rejected text."""

        def search_text(key: str) -> list[str] | str:
            try:
                return self.search(text=texts[key], limit=limit).ids
            except InvalidError as error:
                return str(error)

        results = self._run_queries(step_name, search_text, list(texts))
        rankings = {key: result for key, result in results.items() if isinstance(result, list)}
        return rankings, {key: result for key, result in results.items() if isinstance(result, str)}

    def _sample_queries(self, min_stride: int) -> list[str]:
        return _sample_ids(self.dataset.paths, min_stride, self.max_queries)

    def _search_transformed_images(
        self,
        step_name: str,
        query_ids: list[str],
        transform: Transform,
        rng: np.random.Generator,
        *,
        jpeg_quality: int,
        method: Method,
        limit: int,
    ) -> dict[str, list[str]]:
        """Search by a transformed JPEG of each image in `query_ids`, and return the ranked ids by query id."""
        files = (transform_image(self.dataset.paths[query_id], transform, rng, jpeg_quality) for query_id in query_ids)
        return self._run_queries(
            step_name, lambda file: self.search(file, method=method, limit=limit).ids, query_ids, files
        )

    def _run_queries[T, R](
        self, step_name: str, run_query: Callable[[T], R], query_ids: list[str], inputs: Iterable[T] | None = None
    ) -> dict[str, R]:
        """Call `run_query` concurrently on `inputs`, by default `query_ids`, and return the results by query id."""
        results: dict[str, R] = {}
        with ThreadPoolExecutor(_THREAD_COUNT) as executor:
            outputs = executor.map(run_query, query_ids if inputs is None else inputs, buffersize=2 * _THREAD_COUNT)
            for query_id, result in zip(query_ids, outputs, strict=True):
                results[query_id] = result
                self.report_progress(step_name, len(results), len(query_ids))
        return results


def measure_duplicates(
    client: Client, collection_name: str, dataset: Dataset, max_copies: int, report_progress: ProgressCallback
) -> Metrics:
    """Add a transformed copy of every fifth image, run duplicate grouping, and score the pairs within each group.

    The transforms are used in rotation. Pairs other than an original and its copy lower `precision`, and are listed
    because `dataset` may contain true duplicates.
    """
    original_ids = _sample_ids(dataset.paths, 5, max_copies)
    transform_names, rng = dict(zip(original_ids, cycle(COPY_TRANSFORMS), strict=False)), np.random.default_rng(0)
    copies = (
        Item(
            transform_image(dataset.paths[image_id], COPY_TRANSFORMS[name], rng, _COPY_JPEG_QUALITY),
            _COPY_ID_PREFIX + image_id,
        )
        for image_id, name in transform_names.items()
    )
    client.add(
        collection_name,
        copies,
        progress=lambda progress: report_progress("duplicates: adding copies", progress.finished, progress.total),
    )
    report_progress("duplicates: grouping", 0, 1)
    start_time = time.monotonic()
    client.wait(client.find_duplicates(collection_name))
    duration_s = time.monotonic() - start_time
    groups = ([image.id for image in group.images] for group in client.duplicates(collection_name))
    actual_pairs = {frozenset(pair) for image_ids in groups for pair in combinations(image_ids, 2)}
    expected_pairs = {frozenset((image_id, _COPY_ID_PREFIX + image_id)): image_id for image_id in original_ids}

    def format_image(image_id: str) -> str:
        """Return the path of the original, followed by the transform's name if `image_id` is a copy."""
        original_id = image_id.removeprefix(_COPY_ID_PREFIX)
        suffix = f" ({transform_names[original_id]})" if original_id != image_id else ""
        return f"{dataset.paths.get(original_id, original_id)}{suffix}"

    return {
        "planted": len(expected_pairs),
        "precision": compute_mean([pair in expected_pairs for pair in actual_pairs]),
        "recall": compute_mean([pair in actual_pairs for pair in expected_pairs]),
        "seconds": round(duration_s, 1),
        "missed": [
            format_image(_COPY_ID_PREFIX + image_id)
            for pair, image_id in expected_pairs.items()
            if pair not in actual_pairs
        ],
        "other_pairs": sorted(sorted(map(format_image, pair)) for pair in actual_pairs - expected_pairs.keys()),
    }
