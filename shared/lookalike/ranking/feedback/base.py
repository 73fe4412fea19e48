"""The interface of a descriptor's relevance feedback."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor, FeatureBatch
from lookalike.imaging.arrays import Floats, Rows
from lookalike.ranking.corpus import Concept, Corpus, Ranker, Ranking
from lookalike.ranking.feedback.candidates import rank_near_probes, select_sample_rows
from lookalike.ranking.feedback.labels import Labels

_THRESHOLD_FRACTION = 0.25
_HARD_NEGATIVE_QUANTILE = 0.9


@dataclass(frozen=True)
class FeedbackModel(ABC):
    """Learns a concept from labels. A score depends on the image and the concept alone, bit for bit.

    After `build_context` and `learn_concept`, a search calls `create_ranker`. A saved concept calls `sample_collection`
    and `fit_sample` instead, and `score_features` then gives the scores of that search. Every `collection` argument is
    a corpus in which all images are eligible.
    """

    descriptor: Descriptor

    def build_context(self, collection: Corpus, labels: Labels) -> Concept:
        """Return the statistics of `collection` that `learn_concept` needs."""
        return {}

    @abstractmethod
    def learn_concept(self, labels: Labels, context: Concept) -> Concept:
        """Train a concept on `labels`. It has `probes`, `is_positive` and `label_keys`."""

    @abstractmethod
    def score_features(self, concept: Concept, features: FeatureBatch) -> tuple[Floats, Floats | None]:
        """Return each image's score in (0, 1), and its normalized box, or None if full images are compared."""

    def create_ranker(self, collection: Corpus, concept: Concept) -> Ranker:
        """Return the function that ranks any subset of `collection` by a `concept` from `learn_concept`."""

        def rank_corpus(corpus: Corpus, depth: int) -> Ranking:
            def score_rows(rows: Rows) -> Ranking:
                return Ranking(rows, *self.score_features(concept, corpus.get_features(rows)))

            return rank_near_probes(corpus, concept, score_rows, depth)

        return rank_corpus

    def sample_collection(self, collection: Corpus, concept: Concept, labels: Labels) -> Concept:
        """Return what `fit_sample` needs in addition to `concept`."""
        rows = select_sample_rows(collection, concept)
        scores = self.score_features(concept, collection.get_features(rows))[0] if len(rows) else [0.5]
        return {"background_score": np.array(np.quantile(scores, _HARD_NEGATIVE_QUANTILE))}

    def fit_sample(self, concept: Concept) -> Concept:
        """Return the final concept, with its `threshold`. `concept` includes the result of `sample_collection`.

        This default needs the labels' `held_out_scores` in `concept`.
        """
        threshold = select_threshold(
            concept["held_out_scores"], concept["is_positive"], float(concept["background_score"])
        )
        return concept | {"threshold": np.array(threshold)}


def select_threshold(held_out_values: Floats, is_positive: NDArray[np.bool], background_value: float) -> float:
    """Return a value between the means of the negatives' and the positives' `held_out_values`.

    `background_value` counts as one more negative. The result is nearer to the negatives, because labels come from the
    best results: the positives are typical images of the concept, and the negatives are the hardest ones.
    """
    negative_mean = fmean([background_value, *held_out_values[~is_positive]])
    return negative_mean + _THRESHOLD_FRACTION * max(fmean(held_out_values[is_positive]) - negative_mean, 0)
