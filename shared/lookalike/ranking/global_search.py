"""Ranking by the similarity of global vectors."""

from lookalike.descriptors.base import Descriptor, Features
from lookalike.imaging.arrays import Rows
from lookalike.ranking.candidate_tiers import get_first_tier_size, rank_in_tiers
from lookalike.ranking.corpus import Corpus, Ranking
from lookalike.ranking.diffusion import center_vectors, find_unique_rows, rerank_by_diffusion


def rank_by_global_vector(
    corpus: Corpus, descriptor: Descriptor, features: Features, depth: int, *, use_diffusion: bool = False
) -> Ranking:
    """Rank at least `depth` images by their similarity to `features.global_vector`.

    `use_diffusion` reranks the first tier by diffusion, which requires index vectors of unit length.
    """
    query_vector = descriptor.compute_index_vectors(features.global_vector[None])[0]

    def score_rows(rows: Rows, is_first_tier: bool) -> Ranking:
        global_vectors = corpus.get_global_vectors(rows)
        if not (is_first_tier and use_diffusion):
            return Ranking(rows, descriptor.compute_similarity(features.global_vector, global_vectors))
        unique_indices, inverse_indices = find_unique_rows(global_vectors)
        unique_vectors = global_vectors[unique_indices]
        scores = rerank_by_diffusion(
            center_vectors(features.global_vector, corpus, descriptor),
            center_vectors(unique_vectors, corpus, descriptor),
            descriptor.compute_similarity(features.global_vector, unique_vectors),
        )
        return Ranking(rows, scores[inverse_indices])

    return rank_in_tiers(
        lambda count: corpus.find_nearest(query_vector, count), score_rows, get_first_tier_size(corpus), depth
    )
