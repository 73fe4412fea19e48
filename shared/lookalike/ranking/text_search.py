"""Ranking by a text, alone or with an example, and the contribution of a text to relevance feedback.

`text_vector` is the result of `TextDescriptor.encode_text`. Image vectors are not centered for a comparison with a
text, because that lowers the precision of the first results.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor
from lookalike.imaging.arrays import Floats, Rows, l2_normalize
from lookalike.ranking.candidate_tiers import get_first_tier_size, interleave_rows, rank_in_tiers
from lookalike.ranking.corpus import Concept, Corpus, Example, Ranking
from lookalike.ranking.diffusion import (
    MAX_NODE_COUNT,
    build_reranking_graph,
    center_vectors,
    diffuse_scores,
    find_unique_rows,
    permute_scores,
)

TEXT_VECTOR_KEY = "text_vector"
"""The key of the text's vector in the `Concept` of a search that has both text and labels."""
_PSEUDO_POSITIVE_COUNT = 3
_SEED_EXPONENT = 3
"""Concentrates the diffusion on the best matches, so that a single clear match is not averaged away."""
_DIFFUSION_WEIGHT = 0.85
_RELEVANT_MARGIN = 0.15
"""The typical excess of a matching image's cosine to a text over the collection's mean cosine."""


def rank_by_text(corpus: Corpus, descriptor: Descriptor, text_vector: Floats, depth: int) -> Ranking:
    """Rank at least `depth` images by their cosine to `text_vector`, with the first tier reranked by diffusion."""

    def score_rows(rows: Rows, is_first_tier: bool) -> Ranking:
        global_vectors = corpus.get_global_vectors(rows)
        unique_indices, inverse_indices = find_unique_rows(global_vectors)
        global_vectors = global_vectors[unique_indices]
        cosines = np.vecdot(descriptor.compute_index_vectors(global_vectors), text_vector)
        if is_first_tier:
            margins = cosines - corpus.mean @ text_vector
            nodes = np.argsort(-margins, kind="stable")[:MAX_NODE_COUNT]
            margins[nodes] = _smooth_margins(center_vectors(global_vectors[nodes], corpus, descriptor), margins[nodes])
            cosines = permute_scores(cosines, margins)
        return Ranking(rows, cosines[inverse_indices])

    return rank_in_tiers(
        lambda count: corpus.find_nearest(text_vector, count), score_rows, get_first_tier_size(corpus), depth
    )


def _smooth_margins(vectors: Floats, margins: Floats) -> Floats:
    """Move each of `margins` toward a power mean over its neighbors among the unit `vectors`, never below the least."""
    seed_scores = np.column_stack([margins.clip(0) ** _SEED_EXPONENT, np.ones_like(margins)])
    weighted_sums, weight_sums = diffuse_scores(build_reranking_graph(vectors, len(vectors)), seed_scores).T
    power_means = (weighted_sums / weight_sums) ** (1 / _SEED_EXPONENT)
    return np.asarray((margins + _DIFFUSION_WEIGHT * (power_means - margins)).clip(margins.min()), np.float32)


def rank_by_example_and_text(
    corpus: Corpus, descriptor: Descriptor, example: Example, text_vector: Floats, depth: int
) -> Ranking:
    """Rank at least `depth` images by the mean of their centered cosine to `example` and their text relevance."""
    global_vector = (example.crop_features or example.features).global_vector
    image_probe = descriptor.compute_index_vectors(global_vector)
    # Images that match both may be far down the list of either.
    joint_probe = l2_normalize(_RELEVANT_MARGIN * image_probe + text_vector / 2)
    centered_query = center_vectors(global_vector, corpus, descriptor)

    def find_candidates(count: int) -> Rows:
        return interleave_rows([corpus.find_nearest(probe, count) for probe in (joint_probe, image_probe)], count)

    def score_rows(rows: Rows, _: bool) -> Ranking:
        global_vectors = corpus.get_global_vectors(rows)
        image_scores = np.vecdot(center_vectors(global_vectors, corpus, descriptor), centered_query)
        relevance = _estimate_relevance(corpus.mean, descriptor, global_vectors, text_vector)
        return Ranking(rows, (image_scores + relevance) / 2)

    return rank_in_tiers(find_candidates, score_rows, get_first_tier_size(corpus), depth)


def select_pseudo_positives(
    collection: Corpus, descriptor: Descriptor, text_vector: Floats, negatives: Sequence[Example]
) -> list[Example]:
    """Return the best matches of the text that are not among `negatives`, to represent it if there is no positive."""
    if not collection.size:
        return []
    ranking = rank_by_text(collection, descriptor, text_vector, _PSEUDO_POSITIVE_COUNT + len(negatives))
    negative_vectors = {negative.features.global_vector.tobytes() for negative in negatives}
    global_vectors = collection.get_global_vectors(ranking.rows)
    # `find_unique_rows` orders by content, so ties break identically on every replica.
    indices = [
        index
        for index in find_unique_rows(global_vectors)[0]
        if global_vectors[index].tobytes() not in negative_vectors
    ]
    best_indices = sorted(indices, key=lambda index: -ranking.scores[index])[:_PSEUDO_POSITIVE_COUNT]
    return [Example(collection.get_features(ranking.rows[[index]])[0]) for index in best_indices]


def apply_text_prior(
    descriptor: Descriptor, concept: Concept, global_vectors: NDArray[np.float16], predictions: Floats
) -> Floats:
    """Blend the `predictions` for `global_vectors` with their relevance to the text of `concept`, if it has one.

    The text weighs as much as two positives.
    """
    if TEXT_VECTOR_KEY not in concept:
        return predictions
    relevance = _estimate_relevance(concept["global_mean"], descriptor, global_vectors, concept[TEXT_VECTOR_KEY])
    text_weight = np.float32(2 / (2 + np.count_nonzero(concept["is_positive"])))
    return predictions + text_weight * (relevance - predictions)


def _estimate_relevance(
    mean: Floats, descriptor: Descriptor, global_vectors: NDArray[np.float16], text_vector: Floats
) -> Floats:
    """Return each image's relevance to the text, in (-1, 1), where 0 is that of the collection's `mean`."""
    margins = np.vecdot(descriptor.compute_index_vectors(global_vectors) - mean, text_vector)
    return np.asarray(np.tanh(margins / _RELEVANT_MARGIN), np.float32)
