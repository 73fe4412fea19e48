"""Invariants of the `semantic` and `hybrid` rankings and of ranking by text, on random clustered vectors."""

from dataclasses import replace

import numpy as np
import pytest

from lookalike.descriptors.base import Features
from lookalike.descriptors.hybrid import HybridDescriptor, combine_features, split_vectors
from lookalike.descriptors.semantic import SemanticDescriptor
from lookalike.encoders.base import NoEncoders
from lookalike.encoders.dinov2.encoder import DIMENSION
from lookalike.imaging.arrays import l2_normalize
from lookalike.ranking.corpus import Example
from lookalike.ranking.hybrid_corpus import HybridCorpus
from lookalike.ranking.strategies import get_strategy
from lookalike.ranking.text_search import TEXT_VECTOR_KEY, rank_by_example_and_text, rank_by_text
from tests.support.corpus import InMemoryCorpus
from tests.support.scenes import (
    REGIONS_DESCRIPTOR,
    create_scene,
    sample_perturbed_features,
    select_top_results,
)

SEMANTIC = SemanticDescriptor(NoEncoders())
HYBRID = HybridDescriptor(REGIONS_DESCRIPTOR, SEMANTIC)
TOPICS = np.eye(4, 32, dtype=np.float32)
"""Row i of a dataset belongs to the topic i % 4."""


@pytest.fixture(scope="module")
def scene_features():
    return [REGIONS_DESCRIPTOR.extract_features(create_scene(seed, ["red"])[0]) for seed in range(12)]


class Dataset:
    """A collection with both descriptors, as `method` sees it."""

    def __init__(self, method, scene_features, size):
        vectors = l2_normalize(TOPICS[np.arange(size) % 4] + np.random.default_rng(size).normal(0, 0.12, (size, 32)))
        empty = np.empty((0, 4), np.float16)
        semantic = [Features(vector.astype(np.float16), empty, empty) for vector in vectors]
        self.descriptor, self.features, self.corpus = SEMANTIC, semantic, InMemoryCorpus(SEMANTIC, semantic)
        self.text_vectors = TOPICS
        if method == "hybrid":
            regions = sample_perturbed_features(scene_features, size)
            self.descriptor, self.features = HYBRID, list(map(combine_features, regions, semantic, strict=True))
            self.corpus = HybridCorpus(InMemoryCorpus(REGIONS_DESCRIPTOR, regions), self.corpus)
            self.text_vectors = np.pad(TOPICS, [(0, 0), (DIMENSION, 0)])
        self.strategy = get_strategy(self.descriptor)

    def rank_query(self, query_kind, depth):
        example, text_vector = Example(self.features[0]), self.text_vectors[1]
        match query_kind:
            case "example":
                ranking = self.strategy.rank_by_example(self.corpus, example, depth)
            case "box":
                boxed_example = replace(example, crop_features=self.features[-1], box=(0.1, 0.1, 0.6, 0.6))
                ranking = self.strategy.rank_by_example(self.corpus, boxed_example, depth)
            case "text":
                ranking = rank_by_text(self.corpus, self.descriptor, text_vector, depth)
            case "example and text":
                ranking = rank_by_example_and_text(self.corpus, self.descriptor, example, text_vector, depth)
            case _:
                context = self.strategy.build_context(self.corpus, example, [], [])
                context |= {TEXT_VECTOR_KEY: text_vector} if query_kind == "labels and text" else {}
                concept = self.strategy.learn_concept(example, [], [], context)
                ranking = self.strategy.create_ranker(self.corpus, concept)(self.corpus, depth)
        return select_top_results(ranking, depth)


@pytest.fixture(scope="module", params=["semantic", "hybrid"])
def method(request):
    return request.param


@pytest.fixture(scope="module")
def dataset(method, scene_features):
    """Larger than the first tier of every ranking."""
    return Dataset(method, scene_features, 1300)


QUERY_KINDS = ["example", "box", "text", "example and text", "labels", "labels and text"]


@pytest.mark.parametrize("query_kind", QUERY_KINDS)
def test_order_and_scores_are_independent_of_depth(dataset, query_kind):
    shallow, deep = dataset.rank_query(query_kind, 20), dataset.rank_query(query_kind, 1300)
    assert len(set(deep.rows)) == 1300
    np.testing.assert_array_equal(shallow.rows, deep.rows[:20])
    np.testing.assert_array_equal(shallow.scores, deep.scores[:20])
    assert deep.scores.max() <= 1


@pytest.mark.parametrize("size", [1, 2, 5])
def test_tiny_collection_gives_finite_scores(method, scene_features, size):
    dataset = Dataset(method, scene_features, size)
    for query_kind in QUERY_KINDS:
        assert np.isfinite(dataset.rank_query(query_kind, 10).scores).tolist() == [True] * size


def test_exact_copy_ranks_first_with_score_one(dataset):
    ranking = dataset.rank_query("example", 5)
    assert (ranking.rows[0], ranking.scores[0]) == (0, 1)


def test_text_ranking_keeps_best_match_and_cosine_scores(dataset):
    global_vectors = np.stack([features.global_vector for features in dataset.features])
    cosines = np.vecdot(dataset.descriptor.compute_index_vectors(global_vectors), dataset.text_vectors[1])
    ranking = dataset.rank_query("text", 300)
    assert ranking.rows[0] == cosines.argmax()
    assert set(ranking.rows % 4) == {1}
    np.testing.assert_allclose(ranking.scores, np.sort(cosines)[::-1][:300], atol=1e-6)


@pytest.mark.parametrize("query_kind", ["example", "labels"])
def test_text_moves_its_topic_up_the_ranking(dataset, query_kind):
    without_text, with_text = (dataset.rank_query(kind, 600) for kind in (query_kind, f"{query_kind} and text"))
    assert np.mean(with_text.rows % 4 == 1) > 1.3 * np.mean(without_text.rows % 4 == 1)


@pytest.mark.parametrize("count", [1, 2, 7, 60, 100, 150])
def test_hybrid_candidates_are_distinct_and_include_nearest_of_both_indexes(scene_features, count):
    dataset = Dataset("hybrid", scene_features, 100)
    vector = HYBRID.compute_index_vectors(dataset.features[0].global_vector)
    rows = dataset.corpus.find_nearest(vector, count).tolist()
    assert len(rows) == len(set(rows)) == min(count, 100)
    for corpus, block in zip((dataset.corpus.regions, dataset.corpus.semantic), split_vectors(vector), strict=True):
        assert set(corpus.find_nearest(block, count // 2).tolist()) <= set(rows)
