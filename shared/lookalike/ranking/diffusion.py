"""Reranking by diffusion (Zhou et al. 2003): scores propagate from the query over a nearest-neighbor graph."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lookalike.descriptors.base import Descriptor
from lookalike.imaging.arrays import Floats, Rows
from lookalike.ranking.corpus import Corpus

MAX_NODE_COUNT = 400
"""The cost of building a graph is quadratic in its node count."""
NEAR_COPY_SIMILARITY = 0.9
_DAMPING_FACTOR = 0.95
_MEAN_PRIOR_COUNT = 10


def compute_centering_mean(corpus: Corpus) -> Floats:
    """Return `corpus.mean`, shrunk toward zero if the collection is small."""
    return corpus.mean * np.float32(corpus.size / (corpus.size + _MEAN_PRIOR_COUNT))


def center_vectors(global_vectors: NDArray[np.float16], corpus: Corpus, descriptor: Descriptor) -> Floats:
    """Return `global_vectors` as unit vectors centered on the mean of `corpus`."""
    return descriptor.center_vectors(descriptor.compute_index_vectors(global_vectors), compute_centering_mean(corpus))


def find_unique_rows(array: NDArray[Any]) -> tuple[Rows, Rows]:
    """Return the first index of each distinct row of `array`, and each row's index among the distinct rows.

    The order of the distinct rows depends only on their content.
    """
    keys = np.ascontiguousarray(array).view(f"V{array[0].nbytes}")[:, 0]
    order = keys.argsort(kind="stable")
    # `np.unique` would copy and compare every row in full, although few neighbors share even their first elements.
    is_first = np.append(True, (array[order[1:], :4] != array[order[:-1], :4]).any(axis=1))
    tied_ranks = np.flatnonzero(~is_first)
    is_first[tied_ranks] = keys[order[tied_ranks]] != keys[order[tied_ranks - 1]]
    inverse_indices = np.empty_like(order)
    inverse_indices[order] = is_first.cumsum() - 1
    return order[is_first], inverse_indices


def build_neighbor_graph(cosines: Floats, neighbor_count: int, damping_factor: float) -> csr_array:
    """Return αS, where α is `damping_factor` and S is a symmetric, degree-normalized adjacency matrix.

    S connects each node to its `neighbor_count` nearest neighbors, with weight cos³. `cosines` has shape (nodes,
    nodes), and its diagonal is overwritten.
    """
    node_count = len(cosines)
    np.fill_diagonal(cosines, -1)
    neighbor_count = min(neighbor_count, node_count)
    edges = np.flatnonzero(cosines >= np.partition(cosines, -neighbor_count)[:, -neighbor_count, None])
    sources, targets = np.divmod(edges, node_count)
    weights = np.maximum(cosines.ravel()[edges], 0) ** 3
    degrees = np.bincount(sources, weights, node_count) + np.bincount(targets, weights, node_count)
    weights *= damping_factor / np.sqrt(degrees[sources] * degrees[targets] + 1e-18)
    graph = csr_array(
        (weights, targets, np.searchsorted(sources, np.arange(node_count + 1))), shape=(node_count, node_count)
    )
    return csr_array(graph + graph.T)


def diffuse_scores(graph: csr_array, seed_scores: Floats, step_count: int = 20) -> Floats:
    """Iterate f ← αSf + `seed_scores` for `step_count` steps. `seed_scores` has one value or one row per node."""
    diffused_scores = seed_scores
    for _ in range(step_count):
        diffused_scores = graph @ diffused_scores + seed_scores
    return diffused_scores


def rerank_by_diffusion(query: Floats, vectors: Floats, similarities: Floats) -> Floats:
    """Permute `similarities` into the order of the scores that diffusion from `query` gives to `vectors`.

    The scores therefore keep their scale, and any threshold passes the same number of images. The best image and near
    copies keep their scores, because plain similarity ranks them better. So does the worst image, which may have
    duplicates beyond the candidates. Images that diffusion does not reach are ordered by their cosine to `query`.
    """
    cosines = np.vecdot(vectors, query)
    nodes = np.argsort(-cosines, kind="stable")[:MAX_NODE_COUNT]
    graph = build_reranking_graph(np.vstack([query, vectors[nodes]]), len(nodes))
    diffused_scores = np.zeros_like(cosines)
    diffused_scores[nodes] = diffuse_scores(graph, np.eye(1, len(nodes) + 1, dtype=np.float32)[0])[1:]
    return permute_scores(similarities, cosines, diffused_scores)


def build_reranking_graph(vectors: Floats, image_count: int) -> csr_array:
    """Return the neighbor graph of the unit `vectors`, whose degree grows with `image_count`."""
    return build_neighbor_graph(vectors @ vectors.T, math.ceil(math.sqrt(image_count) / 2), _DAMPING_FACTOR)


def permute_scores(similarities: Floats, *sort_keys: Floats) -> Floats:
    """Return `similarities` in the order of `sort_keys`, the last of which is the primary key.

    The best score, the worst and those of near copies stay with their images.
    """
    scores = similarities.copy()
    indices = np.flatnonzero((scores > scores.min()) & (scores < min(float(scores.max()), NEAR_COPY_SIMILARITY)))
    scores[indices[np.lexsort([key[indices] for key in sort_keys])]] = np.sort(scores[indices])
    return scores
