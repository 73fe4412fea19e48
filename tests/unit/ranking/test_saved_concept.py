"""Saved concepts and searches with labels: scores depend on the image alone, and thresholds separate the topics."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike.descriptors.base import FeatureBatch, Features
from lookalike.descriptors.hybrid import HybridDescriptor, combine_features
from lookalike.descriptors.sectors import SectorsDescriptor
from lookalike.descriptors.semantic import SemanticDescriptor
from lookalike.descriptors.wavelet import WaveletDescriptor
from lookalike.encoders.base import NoEncoders
from lookalike.encoders.dinov2.encoder import DIMENSION
from lookalike.encoders.registry import MODELS
from lookalike.imaging.arrays import l2_normalize
from lookalike.ranking.corpus import Example
from lookalike.ranking.feedback import candidates
from lookalike.ranking.saved_concept import (
    MAX_LABEL_COUNT,
    build_saved_context,
    get_threshold,
    score_images,
    train_saved_concept,
)
from lookalike.ranking.strategies import get_strategy
from lookalike.ranking.text_concept import COSINE_SCALES
from lookalike.ranking.text_search import TEXT_VECTOR_KEY, select_pseudo_positives
from lookalike.runtime.serialization import deserialize_value, serialize_value
from tests.support.corpus import InMemoryCorpus
from tests.support.scenes import REGIONS_DESCRIPTOR, create_scene, sample_perturbed_features, select_top_results

SEMANTIC = SemanticDescriptor(NoEncoders())
HYBRID = HybridDescriptor(REGIONS_DESCRIPTOR, SEMANTIC)
TOPIC_COUNT, SEMANTIC_DIMENSION, IMAGE_COUNT = 20, 256, 150
TEXT_VECTOR = l2_normalize(np.eye(SEMANTIC_DIMENSION)[[0, -1]].T @ [0.5, 0.87])
"""Its cosine is about 0.32 to the images of topic 0, and about 0 to others."""
parametrize_descriptors = pytest.mark.parametrize(
    "descriptor",
    [HYBRID, REGIONS_DESCRIPTOR, SEMANTIC, SectorsDescriptor(), WaveletDescriptor()],
    ids=lambda descriptor: descriptor.name,
)


class EmptyCorpus:
    size = 0


def create_topic_features(topics, seed=0):
    """Return a `semantic` vector for each of `topics`. All share a component, as the vectors of a real model do."""
    vectors = np.random.default_rng(seed).normal(0, 0.05, (len(topics), SEMANTIC_DIMENSION))
    vectors[np.arange(len(topics)), topics] += 1
    vectors[:, -2:] = 0.9, 0
    empty = np.empty((0, 4), np.float16)
    return [Features(vector.astype(np.float16), empty, empty) for vector in l2_normalize(vectors)]


def create_topic_examples(topics, seed):
    return [Example(features) for features in create_topic_features(np.array(topics, int), seed)]


@cache
def create_image_features(descriptor):
    if descriptor is SEMANTIC:
        return create_topic_features(np.arange(IMAGE_COUNT) % TOPIC_COUNT)
    if descriptor is HYBRID:
        return list(map(combine_features, *map(create_image_features, (REGIONS_DESCRIPTOR, SEMANTIC)), strict=True))
    scene_features = [descriptor.extract_features(create_scene(seed, ["red", "blue"])[0]) for seed in range(12)]
    return sample_perturbed_features(scene_features, IMAGE_COUNT)


def create_labels(descriptor):
    """Return the positives, the negatives and, if `descriptor` accepts one, a text vector."""
    examples = [Example(features) for features in create_image_features(descriptor)]
    text_vector = {"semantic": TEXT_VECTOR, "hybrid": np.pad(TEXT_VECTOR, (DIMENSION, 0))}.get(descriptor.name)
    return examples[0:100:TOPIC_COUNT], examples[1:10], text_vector


def train_concept(corpus, descriptor, positives, negatives, text_vector=None):
    """Train as the services do, including serialization."""
    context = deserialize_value(
        serialize_value(build_saved_context(corpus, descriptor, positives, negatives, text_vector))
    )
    return deserialize_value(serialize_value(train_saved_concept(descriptor, positives, negatives, context)))


def create_search_ranker(collection, descriptor, positives, negatives, text_vector):
    strategy = get_strategy(descriptor)
    context = strategy.build_context(collection, None, positives, negatives)
    context |= {} if text_vector is None else {TEXT_VECTOR_KEY: text_vector}
    return strategy.create_ranker(collection, strategy.learn_concept(None, positives, negatives, context))


def compute_match_rates(concept):
    """Return the fractions of new images that match `concept`, among those of topic 0 and among the others."""
    topics = np.concatenate([np.zeros(100, int), np.arange(400) % (2 * TOPIC_COUNT) + 1])
    scores, _ = score_images(SEMANTIC, concept, FeatureBatch.from_features(create_topic_features(topics, seed=9)))
    is_match = scores >= get_threshold(concept)
    return is_match[:100].mean(), is_match[100:].mean()


@parametrize_descriptors
def test_saved_concept_and_every_filtered_search_give_identical_scores(descriptor, monkeypatch):
    monkeypatch.setattr(candidates, "MAX_CANDIDATES", 24)
    image_features, labels = create_image_features(descriptor), create_labels(descriptor)
    collection = InMemoryCorpus(descriptor, image_features)
    concept, ranker = (
        train_concept(collection, descriptor, *labels),
        create_search_ranker(collection, descriptor, *labels),
    )
    expected_scores, expected_boxes = score_images(descriptor, concept, FeatureBatch.from_features(image_features))
    assert ((expected_scores > 0) & (expected_scores < 1)).all()

    @settings(max_examples=15, derandomize=True, deadline=None, database=None)
    @given(
        st.lists(st.integers(0, IMAGE_COUNT - 1), min_size=1, unique=True), st.booleans(), st.integers(1, IMAGE_COUNT)
    )
    def check_subset(rows, is_excluded, depth):
        scores, _ = score_images(descriptor, concept, FeatureBatch.from_features([image_features[row] for row in rows]))
        np.testing.assert_array_equal(scores, expected_scores[rows])
        corpus = collection.exclude_rows(*(rows if is_excluded else set(range(IMAGE_COUNT)) - set(rows)))
        ranking, full_ranking = (select_top_results(ranker(corpus, count), count) for count in (depth, IMAGE_COUNT))
        assert sorted(full_ranking.rows) == np.flatnonzero(corpus.eligible).tolist()
        np.testing.assert_array_equal(ranking.rows, full_ranking.rows[:depth])
        for results in (ranking, full_ranking):
            np.testing.assert_array_equal(results.scores, expected_scores[results.rows])
            np.testing.assert_array_equal(
                results.boxes, None if expected_boxes is None else expected_boxes[results.rows]
            )

    check_subset()


@parametrize_descriptors
def test_concept_is_independent_of_label_and_row_order(descriptor):
    image_features, (positives, negatives, text_vector) = create_image_features(descriptor), create_labels(descriptor)
    first, second = (
        train_concept(
            InMemoryCorpus(descriptor, image_features[::step]),
            descriptor,
            positives[::step],
            negatives[::step],
            text_vector,
        )
        for step in (1, -1)
    )
    np.testing.assert_equal(first, second)


@parametrize_descriptors
@pytest.mark.parametrize("is_empty", [False, True], ids=["only the label", "empty"])
def test_single_positive_matches_itself_without_unlabeled_images(descriptor, is_empty):
    features = create_image_features(descriptor)[0]
    corpus = EmptyCorpus() if is_empty else InMemoryCorpus(descriptor, [features])
    concept = train_concept(corpus, descriptor, [Example(features)], [])
    assert 0 < get_threshold(concept) < score_images(descriptor, concept, FeatureBatch.from_features([features]))[0][0]


@pytest.mark.parametrize("stored_count", [None, 0, 3, 30, 270], ids=["empty", "absent", "rare", "common", "dominant"])
@pytest.mark.parametrize(
    ("positive_count", "negative_count", "has_text"),
    [(8, 8, False), (8, 0, False), (8, 8, True), (1, 0, True), (0, 0, True), (0, 3, True)],
)
def test_threshold_separates_new_images(stored_count, positive_count, negative_count, has_text):
    corpus = EmptyCorpus()
    if stored_count is not None:
        topics = np.where(np.arange(300) < stored_count, 0, np.arange(300) % TOPIC_COUNT + 1)
        corpus = InMemoryCorpus(SEMANTIC, create_topic_features(topics))
    positives, negatives = (
        create_topic_examples([0] * positive_count, 1),
        create_topic_examples(range(1, negative_count + 1), 2),
    )
    recall, false_positive_rate = compute_match_rates(
        train_concept(corpus, SEMANTIC, positives, negatives, TEXT_VECTOR if has_text else None)
    )
    assert recall >= 0.8
    assert false_positive_rate <= 0.02


def test_rejecting_the_only_match_of_a_text_unmatches_it():
    image_features = create_topic_features(np.arange(TOPIC_COUNT))
    corpus, batch = InMemoryCorpus(SEMANTIC, image_features), FeatureBatch.from_features(image_features)

    def find_matches(negatives):
        concept = train_concept(corpus, SEMANTIC, [], negatives, TEXT_VECTOR)
        return np.flatnonzero(score_images(SEMANTIC, concept, batch)[0] >= get_threshold(concept)).tolist()

    assert (find_matches([]), find_matches([Example(image_features[0])])) == ([0], [])


def test_pseudo_positives_are_best_distinct_matches_that_are_not_negatives():
    image_features = create_topic_features(np.arange(4 * TOPIC_COUNT) % TOPIC_COUNT)
    negative, *expected = image_features[::TOPIC_COUNT]
    positives = select_pseudo_positives(
        InMemoryCorpus(SEMANTIC, 2 * image_features), SEMANTIC, TEXT_VECTOR, [Example(negative)]
    )
    assert {positive.features.global_vector.tobytes() for positive in positives} == {
        features.global_vector.tobytes() for features in expected
    }


def test_concept_size_is_bounded_and_keeps_the_smaller_class(monkeypatch):
    monkeypatch.setattr(candidates, "MAX_CANDIDATES", 24)
    corpus = InMemoryCorpus(SEMANTIC, create_image_features(SEMANTIC))
    concept = train_concept(corpus, SEMANTIC, create_topic_examples([0] * 7, 1), create_topic_examples([1] * 900, 2))
    assert (concept["is_positive"].sum(), len(concept["support_codes"])) == (7, MAX_LABEL_COUNT + 24)


def test_every_text_model_has_a_cosine_scale():
    assert set(COSINE_SCALES) == {model_id for model_id, spec in MODELS.items() if spec.text_tower}
