"""Retrieves the candidates that a concept scores."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.cluster.vq import vq

from lookalike.imaging.arrays import Floats, Rows
from lookalike.ranking.candidate_tiers import deduplicate_rows, get_first_tier_size, rank_independent_scores
from lookalike.ranking.corpus import Concept, Corpus, Ranking
from lookalike.ranking.diffusion import find_unique_rows
from lookalike.ranking.feedback.labels import compute_content_keys

MAX_CANDIDATES = 1200
"""The maximum size of the first tier."""
_MAX_FIRST_TIER_REGIONS, _MIN_FIRST_TIER_SIZE = 100_000, 120
"""The first tier shrinks when images have many regions."""
_CLUSTER_COUNT = 2


def compute_probes(positive_vectors: Floats) -> Floats:
    """Return the vectors for index lookups: the mean of `positive_vectors`, then the means of their clusters."""
    mean = positive_vectors.mean(axis=0, keepdims=True)
    seeds = mean
    for _ in range(_CLUSTER_COUNT):
        _, distances = vq(positive_vectors, seeds)
        farthest_index = int(distances.argmax())
        seeds = np.vstack([seeds, positive_vectors[farthest_index]])
    cluster_labels = vq(positive_vectors, seeds[1:])[0]
    if not cluster_labels.any():
        return mean
    return np.vstack(
        [mean, *(positive_vectors[cluster_labels == label].mean(axis=0) for label in np.unique(cluster_labels))]
    )


class CandidateFinder:
    """Finds the images of `corpus` near the `probes` and `region_probes` of a `concept`."""

    def __init__(self, corpus: Corpus, concept: Concept) -> None:
        self._corpus, self._probes, self._region_probes = corpus, concept["probes"], concept.get("region_probes", ())
        max_count = max(_MAX_FIRST_TIER_REGIONS // get_bag_size(concept), _MIN_FIRST_TIER_SIZE)
        self.first_tier_size = min(max_count, MAX_CANDIDATES, 2 * get_first_tier_size(corpus))

    def find_rows(self, count: int) -> Rows:
        """Return `count` rows, or all if there are fewer: a few near each probe, then those near the first."""
        nearest_rows = self._corpus.find_nearest(self._probes[0], count)
        if len(nearest_rows) < count:
            return nearest_rows
        return deduplicate_rows(np.concatenate([*self._secondary_rows, nearest_rows]), count)

    @cached_property
    def _secondary_rows(self) -> list[Rows]:
        count = self.first_tier_size // 6
        return [
            *(self._corpus.find_nearest(probe, count) for probe in self._probes[1:]),
            *(self._corpus.find_nearest_regions(probe, count) for probe in self._region_probes),
        ]


def get_bag_size(concept: Concept) -> int:
    """Return the typical number of regions that `concept` reads for an image, at least 1."""
    return int(concept.get("bag_size", 1))


def select_sample_rows(collection: Corpus, concept: Concept) -> Rows:
    """Return the distinct unlabeled images in the first tier of `collection`, in an order that depends on content."""
    if not collection.size:
        return np.empty(0, np.int64)
    finder = CandidateFinder(collection, concept)
    rows = finder.find_rows(finder.first_tier_size)
    global_vectors = collection.get_global_vectors(rows)
    indices = find_unique_rows(global_vectors)[0]
    return rows[indices[~np.isin(compute_content_keys(global_vectors[indices]), concept["label_keys"])]]


def rank_near_probes(corpus: Corpus, concept: Concept, score_rows: Callable[[Rows], Ranking], depth: int) -> Ranking:
    """Rank at least `depth` candidates of `concept` in tiers, with the unmodified scores from `score_rows`."""
    finder = CandidateFinder(corpus, concept)
    return rank_independent_scores(finder.find_rows, score_rows, finder.first_tier_size, depth)
