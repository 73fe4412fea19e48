"""Saved concepts, which score any image from that image alone, without the index or the labeled images.

A concept with positives is the model of a search with the same labels, and gives the same scores.
"""

from collections.abc import Sequence

import numpy as np

from lookalike.descriptors.base import Descriptor, FeatureBatch
from lookalike.imaging.arrays import Floats
from lookalike.ranking.corpus import Concept, Corpus, Example
from lookalike.ranking.feedback.labels import Labels
from lookalike.ranking.strategies import get_strategy
from lookalike.ranking.text_concept import create_text_concept, score_by_text
from lookalike.ranking.text_search import TEXT_VECTOR_KEY, select_pseudo_positives

MAX_LABEL_COUNT = 500
"""Bounds the size and the training time of a concept, since verdicts accumulate without limit."""


def build_saved_context(
    corpus: Corpus,
    descriptor: Descriptor,
    positives: Sequence[Example],
    negatives: Sequence[Example],
    text_vector: Floats | None,
) -> Concept:
    """Run the part of training that needs the index. There must be a `text_vector` or at least one positive.

    All images of `corpus` are eligible, and it may be empty. EM-DD runs here, because the regions that it selects
    determine which unlabeled images are sampled and how they are represented.
    """
    if not positives:
        if text_vector is None:
            raise ValueError("A concept needs a text_vector or at least one positive.")
        text_concept = create_text_concept(corpus, descriptor, text_vector)
        candidates = select_pseudo_positives(corpus, descriptor, text_vector, negatives) if negatives else []
        # A collection may have no image of the concept yet, and its best matches are then no examples of it.
        positives = [
            candidate
            for candidate in candidates
            if score_by_text(descriptor, text_concept, candidate.features.global_vector) >= get_threshold(text_concept)
        ]
        if not positives:
            return _exclude_negatives(descriptor, text_concept, negatives)
    strategy = get_strategy(descriptor)
    labels = Labels.from_examples(*strategy.trim_labels(None, *_limit_labels(positives, negatives)))
    context = strategy.feedback.build_context(corpus, labels)
    if text_vector is not None:
        context |= {TEXT_VECTOR_KEY: text_vector}
    concept = strategy.feedback.learn_concept(labels, context)
    return concept | strategy.feedback.sample_collection(corpus, concept, labels)


def train_saved_concept(
    descriptor: Descriptor, positives: Sequence[Example], negatives: Sequence[Example], context: Concept
) -> Concept:
    """Fit the regression and select the threshold. `context` is from `build_saved_context` for the same labels."""
    return get_strategy(descriptor).feedback.fit_sample(context) if _has_labels(context) else context


def score_images(descriptor: Descriptor, concept: Concept, features: FeatureBatch) -> tuple[Floats, Floats | None]:
    """Return each image's score in (0, 1), and its normalized box, or None if full images were compared."""
    if _has_labels(concept):
        return get_strategy(descriptor).feedback.score_features(concept, features)
    return score_by_text(descriptor, concept, features.global_vectors), None


def get_threshold(concept: Concept) -> float:
    """Return the default `min_score` of `concept`."""
    return float(concept["threshold"])


def _has_labels(concept: Concept) -> bool:
    return "is_positive" in concept


def _exclude_negatives(descriptor: Descriptor, text_concept: Concept, negatives: Sequence[Example]) -> Concept:
    """Return `text_concept` with its threshold raised above the scores of `negatives`."""
    scores = [score_by_text(descriptor, text_concept, negative.features.global_vector) for negative in negatives]
    return text_concept | {"threshold": np.array(max([get_threshold(text_concept), *np.nextafter(scores, 1)]))}


def _limit_labels(positives: Sequence[Example], negatives: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Return at most `MAX_LABEL_COUNT` labels, selected by content. The larger class is reduced first."""
    max_count = MAX_LABEL_COUNT - min(len(positives), len(negatives), MAX_LABEL_COUNT // 2)
    labels = Labels.from_examples(None, positives, negatives).limit_per_class(max_count)
    positive_count = np.count_nonzero(labels.is_positive)
    return labels.examples[:positive_count], labels.examples[positive_count:]
