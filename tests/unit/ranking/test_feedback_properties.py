"""Properties of feedback that hold for every descriptor and any labels."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike.descriptors.sectors import SectorsDescriptor
from lookalike.descriptors.wavelet import WaveletDescriptor
from lookalike.imaging.arrays import DecodedImage
from lookalike.ranking.corpus import Example
from lookalike.ranking.feedback.candidates import MAX_CANDIDATES
from tests.support.corpus import InMemoryCorpus
from tests.support.scenes import (
    BACKGROUND_COLORS,
    OBJECT_COLORS,
    REGIONS_DESCRIPTOR,
    create_boxed_example,
    create_scene,
    run_feedback_round,
    sample_perturbed_features,
)

SCENE_COUNT = 36
parametrize_descriptors = pytest.mark.parametrize(
    "descriptor", [REGIONS_DESCRIPTOR, SectorsDescriptor(), WaveletDescriptor()], ids=lambda descriptor: descriptor.name
)


@cache
def extract_scene_features(descriptor):
    """Return the features of `SCENE_COUNT` scenes, followed by those of a black and a white image."""
    scenes = [create_scene(seed, [list(OBJECT_COLORS)[seed % 4]])[0] for seed in range(SCENE_COUNT)]
    flat_images = [DecodedImage(np.full((1, 1, 3), level, np.uint8), 1, 1) for level in (0, 255)]
    return [descriptor.extract_features(image) for image in (*scenes, *flat_images)]


def create_examples(descriptor, rows):
    return [Example(extract_scene_features(descriptor)[row]) for row in rows]


ROW_LISTS = st.lists(st.integers(0, SCENE_COUNT + 1) | st.just(SCENE_COUNT), max_size=6)


@parametrize_descriptors
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    stored_rows=ROW_LISTS.filter(len),
    positive_rows=ROW_LISTS.filter(len),
    negative_rows=ROW_LISTS,
    with_box=st.booleans(),
)
def test_feedback_scores_every_image_independently_of_label_and_row_order(
    descriptor, stored_rows, positive_rows, negative_rows, with_box
):
    """The cases include a single image, a single label, flat images, and contradictory labels."""
    example = create_boxed_example(descriptor, create_scene(0, [])[0], (0.5, 0.5, 0.51, 1)) if with_box else None

    def compute_scores(step):
        corpus = InMemoryCorpus(descriptor, [extract_scene_features(descriptor)[row] for row in stored_rows[::step]])
        labels = (create_examples(descriptor, rows[::step]) for rows in (positive_rows, negative_rows))
        ranking = run_feedback_round(corpus, descriptor, example, *labels)
        assert sorted(ranking.rows) == list(range(len(stored_rows)))
        assert ((ranking.scores > 0) & (ranking.scores < 1)).all()
        if descriptor.name != "wavelet":
            assert ((ranking.boxes >= 0) & (ranking.boxes <= 1)).all()
            assert (ranking.boxes[:, :2] < ranking.boxes[:, 2:]).all()
        return sorted(zip(np.array(stored_rows[::step])[ranking.rows], ranking.scores, strict=True))

    assert compute_scores(1) == compute_scores(-1)


@parametrize_descriptors
@pytest.mark.parametrize(
    ("example", "positives", "negatives"),
    [([0], [6], []), ([0], [], [1, 2, 3]), ([0], [6], [1]), ([], [0, 6], []), ([], [0, 6] * 125, [1, 2, 3, 4, 5] * 50)],
    ids=["positives", "negatives", "one of each", "no example", "500"],
)
def test_images_with_background_of_positives_rank_first(descriptor, example, positives, negatives):
    corpus = InMemoryCorpus(descriptor, extract_scene_features(descriptor)).exclude_rows(
        *example, *positives, *negatives
    )
    query_example = next(iter(create_examples(descriptor, example)), None)
    ranking = run_feedback_round(
        corpus,
        descriptor,
        query_example,
        create_examples(descriptor, positives),
        create_examples(descriptor, negatives),
    )
    assert [row % len(BACKGROUND_COLORS) for row in ranking.rows[:2]] == [0, 0]


@parametrize_descriptors
def test_negative_label_lowers_scores_of_similar_images(descriptor):
    corpus = InMemoryCorpus(descriptor, extract_scene_features(descriptor)).exclude_rows(0, 1, 6)

    def compute_max_similar_score(negatives):
        ranking = run_feedback_round(
            corpus, descriptor, None, create_examples(descriptor, [0, 6]), create_examples(descriptor, negatives)
        )
        return ranking.scores[np.isin(ranking.rows, [13, 25])].max()

    assert compute_max_similar_score([1]) < compute_max_similar_score([])


@parametrize_descriptors
def test_feedback_order_is_independent_of_depth_beyond_first_tier(descriptor):
    image_count = MAX_CANDIDATES + 100
    image_features = sample_perturbed_features(extract_scene_features(descriptor), image_count)
    labels = None, create_examples(descriptor, [0, 5]), create_examples(descriptor, [1])
    shallow_ranking, deep_ranking = (
        run_feedback_round(InMemoryCorpus(descriptor, image_features), descriptor, *labels, depth)
        for depth in (20, image_count)
    )
    assert len(set(deep_ranking.rows)) == image_count
    np.testing.assert_array_equal(shallow_ranking.rows, deep_ranking.rows[:20])
    np.testing.assert_array_equal(shallow_ranking.scores, deep_ranking.scores[:20])
