"""Retrieval metrics: precision, recall, average precision and intersection over union."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lookalike.evaluation.dataset import Box, Dataset
from lookalike.imaging import box_overlap

type Metrics = dict[str, Any]
"""Nested, JSON-serializable results, as written to `figures.json`."""

CUTOFFS = (1, 10, 20, 30)
RECALL_CUTOFFS = (1, 5, 10)
_THRESHOLD_COUNT = 200


def score_ranking(
    dataset: Dataset, query_id: str, ranked_ids: Iterable[str], labeled_ids: Iterable[str] = ()
) -> dict[str, float]:
    """Return precision at each of `CUTOFFS` and average precision, excluding `query_id` and `labeled_ids`."""
    excluded_ids = {query_id, *labeled_ids}
    relevance = [dataset.is_relevant(query_id, image_id) for image_id in ranked_ids if image_id not in excluded_ids]
    excluded_count = sum(dataset.is_relevant(query_id, image_id) for image_id in excluded_ids)
    return score_relevance(relevance, dataset.category_sizes[dataset.categories[query_id]] - excluded_count)


def score_relevance(relevance: Sequence[bool], relevant_count: int) -> dict[str, float]:
    """Return precision at each of `CUTOFFS` and average precision, given the `relevance` of each result by rank."""
    relevant_ranks = np.flatnonzero(relevance) + 1
    average_precision = (np.arange(1, len(relevant_ranks) + 1) / relevant_ranks).sum() / max(relevant_count, 1)
    precisions = {f"p{cutoff}": float((relevant_ranks <= cutoff).sum() / cutoff) for cutoff in CUTOFFS}
    return precisions | {"map": float(average_precision)}


def compute_mean(values: Sequence[float]) -> float | None:
    """Return the mean of `values` rounded to three decimals, or None if `values` is empty."""
    return round(float(np.mean(values)), 3) if values else None


def compute_column_means(rows: Sequence[dict[str, float]]) -> Metrics:
    """Return the mean of each key over `rows`, or an empty dict if there are no rows."""
    return {name: compute_mean([row[name] for row in rows]) for name in rows[0]} if rows else {}


def summarize_scores(dataset: Dataset, scores_by_query: dict[str, dict[str, float]]) -> Metrics:
    """Return the mean of each score over all queries, and the means per category under `categories`."""
    rows_by_category: dict[str, list[dict[str, float]]] = {}
    for query_id, row in scores_by_query.items():
        rows_by_category.setdefault(dataset.categories[query_id], []).append(row)
    category_means = {category: compute_column_means(rows) for category, rows in rows_by_category.items()}
    return compute_column_means(list(scores_by_query.values())) | {"categories": category_means}


def score_thresholds(dataset: Dataset, rankings: dict[str, list[tuple[str, float]]]) -> Metrics:
    """Return mean precision, mean recall and their F-measure as curves over a minimum score.

    `rankings` maps each query id to (image id, score) pairs. Precision is averaged over the queries that have at
    least one result. `best` is the point with the highest F-measure.
    """
    scores = np.array([score for ranking in rankings.values() for _, score in ranking])
    # Most scores belong to irrelevant results, so both quantiles and evenly spaced thresholds are used.
    fractions = np.linspace(0, 1, _THRESHOLD_COUNT // 2)
    thresholds = np.unique([*np.quantile(scores, fractions), *(scores.min() + fractions * np.ptp(scores))])
    thresholds = thresholds.clip(max=scores.max())
    precision_sums, recall_sums, nonempty_counts = np.zeros((3, len(thresholds)))
    for query_id, ranking in rankings.items():
        is_retrieved = np.array([score for _, score in ranking]) >= thresholds[:, None]
        relevance = [dataset.is_relevant(query_id, image_id) for image_id, _ in ranking]
        true_positive_counts = is_retrieved[:, relevance].sum(axis=1)
        precision_sums += true_positive_counts / np.maximum(is_retrieved.sum(axis=1), 1)
        recall_sums += true_positive_counts / max(dataset.category_sizes[dataset.categories[query_id]] - 1, 1)
        nonempty_counts += is_retrieved.any(axis=1)
    precision, recall = precision_sums / nonempty_counts, recall_sums / len(rankings)
    f_measure = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    curves = {"score": thresholds, "precision": precision, "recall": recall, "f_measure": f_measure}
    best_point = {name: round(float(curve[f_measure.argmax()]), 3) for name, curve in curves.items()}
    return {"best": best_point} | {name: curve.round(4).tolist() for name, curve in curves.items()}


def compute_iou(first_box: Box, second_box: Box) -> float:
    """Return the intersection over union of two (x, y, width, height) boxes."""
    bounds = [(x, y, x + width, y + height) for x, y, width, height in (first_box, second_box)]
    return float(box_overlap.compute_iou(*bounds))
