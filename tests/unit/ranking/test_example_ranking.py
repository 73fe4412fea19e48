"""Ranking by example with `regions`, before any feedback, on synthetic scenes."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike.imaging.arrays import DecodedImage, l2_normalize
from lookalike.imaging.box_overlap import compute_iou
from lookalike.ranking.candidate_tiers import get_first_tier_size
from lookalike.ranking.corpus import Example
from lookalike.ranking.diffusion import rerank_by_diffusion
from lookalike.ranking.strategies import get_strategy
from tests.support.corpus import InMemoryCorpus
from tests.support.scenes import (
    OBJECT_COLORS,
    REGIONS_DESCRIPTOR,
    TILED_DESCRIPTOR,
    create_boxed_example,
    create_scene,
    sample_perturbed_features,
    select_top_results,
)

SCENE_COUNT = 36
PROPERTY_SETTINGS = settings(max_examples=30, derandomize=True, deadline=None, database=None)


@cache
def create_single_object_scene(seed):
    return create_scene(seed, [list(OBJECT_COLORS)[seed % len(OBJECT_COLORS)]])


@cache
def extract_scene_features():
    """Return the features of `SCENE_COUNT` scenes, followed by those of a black image."""
    images = [
        *(create_single_object_scene(seed)[0] for seed in range(SCENE_COUNT)),
        DecodedImage(np.zeros((1, 1, 3), np.uint8), 1, 1),
    ]
    return [REGIONS_DESCRIPTOR.extract_features(image) for image in images]


def rank_corpus(corpus, example, depth=1000, descriptor=REGIONS_DESCRIPTOR):
    return select_top_results(get_strategy(descriptor).rank_by_example(corpus, example, depth), depth)


def create_object_example(seed, descriptor=REGIONS_DESCRIPTOR):
    """Return the scene of `seed` as an example, with a box around its object."""
    image, boxes = create_single_object_scene(seed)
    return create_boxed_example(descriptor, image, *boxes.values())


@PROPERTY_SETTINGS
@given(stored_seeds=st.lists(st.integers(0, SCENE_COUNT), min_size=1, max_size=12), with_box=st.booleans())
def test_exact_copy_ranks_first_independently_of_row_order(stored_seeds, with_box):
    example = create_object_example(5) if with_box else Example(extract_scene_features()[5])
    stored_seeds = [*stored_seeds, 5]

    def compute_scores(step):
        ranking = rank_corpus(
            InMemoryCorpus(REGIONS_DESCRIPTOR, [extract_scene_features()[seed] for seed in stored_seeds[::step]]),
            example,
        )
        assert sorted(ranking.rows) == list(range(len(stored_seeds)))
        seeds = np.array(stored_seeds[::step])[ranking.rows]
        assert (seeds[0], ranking.scores[0]) == (5, 1)
        return sorted(zip(seeds, ranking.scores, strict=True))

    assert compute_scores(1) == compute_scores(-1)


@pytest.mark.parametrize("with_box", [False, True])
def test_example_order_is_independent_of_depth_beyond_first_tier(with_box):
    image_features = sample_perturbed_features(extract_scene_features(), 1200)
    corpus, example = (
        InMemoryCorpus(REGIONS_DESCRIPTOR, image_features),
        create_object_example(0) if with_box else Example(extract_scene_features()[0]),
    )
    assert get_first_tier_size(corpus) < len(image_features)
    shallow_ranking, deep_ranking = (rank_corpus(corpus, example, depth) for depth in (20, len(image_features)))
    assert len(set(deep_ranking.rows)) == len(image_features)
    np.testing.assert_array_equal(shallow_ranking.rows, deep_ranking.rows[:20])
    np.testing.assert_array_equal(shallow_ranking.scores, deep_ranking.scores[:20])


@PROPERTY_SETTINGS
@given(seed=st.integers(0, 1000), count=st.integers(1, 60))
def test_diffusion_preserves_top_result_and_score_distribution(seed, count):
    query, *vectors = l2_normalize(np.random.default_rng(seed).normal(1, 1, (count + 1, 8)))
    similarities = np.array(vectors) @ query
    scores = rerank_by_diffusion(query, np.array(vectors), similarities)
    assert scores.argmax() == similarities.argmax()
    np.testing.assert_array_equal(np.sort(scores), np.sort(similarities))


def test_diffusion_ranks_end_of_chain_above_nearer_cluster():
    chain = [(np.cos(angle), np.sin(angle), 0) for angle in np.linspace(0.1, 1.2, 12)]
    cluster = [(np.cos(angle), 0, np.sin(angle)) for angle in np.linspace(0.9, 1, 12)]
    vectors, query = np.float32([*chain, *cluster]), np.float32([1, 0, 0])
    similarities, scores = vectors @ query, rerank_by_diffusion(query, vectors, vectors @ query)
    assert similarities[10] < similarities[12:].min()
    assert scores[10] > scores[12:].max()


@pytest.mark.parametrize("seed", range(len(OBJECT_COLORS)))
def test_box_query_finds_and_localizes_object_on_every_background(seed):
    ranking = rank_corpus(
        InMemoryCorpus(REGIONS_DESCRIPTOR, extract_scene_features()).exclude_rows(seed),
        create_object_example(seed),
        SCENE_COUNT // len(OBJECT_COLORS) - 1,
    )
    assert {row % len(OBJECT_COLORS) for row in ranking.rows} == {seed}
    for row, box in zip(ranking.rows, ranking.boxes, strict=True):
        assert compute_iou(box, *create_single_object_scene(row)[1].values()) > 0.5


def test_box_query_finds_and_localizes_small_object_in_tiled_image():
    tiled_scenes = [
        create_scene(seed, [object_name], tiles_per_side=4) for seed, object_name in enumerate(OBJECT_COLORS)
    ]
    corpus = InMemoryCorpus(TILED_DESCRIPTOR, [TILED_DESCRIPTOR.extract_features(image) for image, _ in tiled_scenes])
    ranking = rank_corpus(corpus, create_object_example(6, TILED_DESCRIPTOR), descriptor=TILED_DESCRIPTOR)
    assert ranking.rows[0] == 2
    assert compute_iou(ranking.boxes[0], tiled_scenes[2][1]["blue"]) > 0.5
