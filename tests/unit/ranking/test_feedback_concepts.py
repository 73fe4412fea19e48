"""The concepts that `regions` feedback learns, on scenes with small objects on a large background."""

from itertools import combinations

import pytest

from lookalike.imaging.box_overlap import compute_iou
from lookalike.ranking.corpus import Example
from lookalike.ranking.strategies import get_strategy
from lookalike.runtime.serialization import serialize_value
from tests.support.corpus import InMemoryCorpus, sort_ranking
from tests.support.scenes import (
    BACKGROUND_COLORS,
    OBJECT_COLORS,
    REGIONS_DESCRIPTOR,
    TILED_DESCRIPTOR,
    create_boxed_example,
    create_scene,
    run_feedback_round,
)


class SceneDataset:
    """A corpus with `repeat_count` scenes for each pair of objects, on varying backgrounds."""

    def __init__(self, descriptor, repeat_count, tiles_per_side):
        pairs = [pair for pair in combinations(OBJECT_COLORS, 2) for _ in range(repeat_count)]
        self.images, self.boxes = zip(
            *(create_scene(seed, pair, tiles_per_side) for seed, pair in enumerate(pairs)), strict=True
        )
        self.descriptor = descriptor
        self.examples = [Example(descriptor.extract_features(image)) for image in self.images]
        self.corpus = InMemoryCorpus(descriptor, [example.features for example in self.examples])

    def find_rows(self, object_name, has_object=True):
        return [row for row, boxes in enumerate(self.boxes) if (object_name in boxes) == has_object]

    def get_examples(self, rows):
        return [self.examples[row] for row in rows]

    def create_boxed_example(self, row, object_name):
        return create_boxed_example(self.descriptor, self.images[row], self.boxes[row][object_name])

    def is_object_retrieved(self, ranking, object_name):
        """Return whether all images with the object rank above all others, each with a box of IoU above 0.5."""
        relevant_count = len(set(ranking.rows) & set(self.find_rows(object_name)))
        return relevant_count > 1 and all(
            object_name in self.boxes[row] and compute_iou(box, self.boxes[row][object_name]) > 0.5
            for row, box in zip(ranking.rows[:relevant_count], ranking.boxes, strict=False)
        )


@pytest.fixture(scope="module")
def dataset():
    return SceneDataset(REGIONS_DESCRIPTOR, 2 * len(BACKGROUND_COLORS), 1)


@pytest.fixture(scope="module")
def tiled_dataset():
    return SceneDataset(TILED_DESCRIPTOR, 3, 3)


@pytest.mark.parametrize("object_name", ["red", "green"])
def test_labels_select_and_localize_either_object_of_example(dataset, object_name):
    initial_ranking = get_strategy(REGIONS_DESCRIPTOR).rank_by_example(
        dataset.corpus.exclude_rows(0), dataset.examples[0], 20
    )
    assert not set(initial_ranking.rows[sort_ranking(initial_ranking)[:20]]) <= set(dataset.find_rows(object_name))
    positives, negatives = dataset.find_rows(object_name)[5::7], dataset.find_rows(object_name, has_object=False)[::7]
    corpus = dataset.corpus.exclude_rows(0, *positives, *negatives)
    assert dataset.is_object_retrieved(
        run_feedback_round(
            corpus, REGIONS_DESCRIPTOR, dataset.examples[0], *map(dataset.get_examples, (positives, negatives))
        ),
        object_name,
    )


@pytest.mark.parametrize("object_name", ["red", "green"])
def test_positive_boxes_select_object_when_images_contain_both(dataset, object_name):
    rows = [0, 1, 2]
    example, *positives = (dataset.create_boxed_example(row, object_name) for row in rows)
    assert dataset.is_object_retrieved(
        run_feedback_round(dataset.corpus.exclude_rows(*rows), REGIONS_DESCRIPTOR, example, positives), object_name
    )


@pytest.mark.parametrize(("negative_name", "object_name"), [("red", "green"), ("green", "red")])
def test_negative_box_rejects_only_boxed_object(dataset, negative_name, object_name):
    corpus, positives = dataset.corpus.exclude_rows(*range(7)), dataset.get_examples(range(6))
    assert dataset.is_object_retrieved(
        run_feedback_round(
            corpus, REGIONS_DESCRIPTOR, None, positives, [dataset.create_boxed_example(6, negative_name)]
        ),
        object_name,
    )


def test_instance_weight_is_higher_for_object_labels_than_background_labels(dataset):
    def learn_instance_weight(positives, negatives):
        labels = None, dataset.get_examples(positives), dataset.get_examples(negatives)
        strategy = get_strategy(REGIONS_DESCRIPTOR)
        return strategy.learn_concept(*labels, strategy.build_context(dataset.corpus, *labels))["instance_weight"]

    object_weight = learn_instance_weight(
        dataset.find_rows("red")[::5], dataset.find_rows("red", has_object=False)[::5]
    )
    background_weight = learn_instance_weight(
        range(0, 48, len(BACKGROUND_COLORS)), [row for row in range(0, 63, 7) if row % len(BACKGROUND_COLORS)]
    )
    assert object_weight > background_weight + 0.03


def test_feedback_finds_and_localizes_small_object_in_tiled_images(tiled_dataset):
    positive, negative = tiled_dataset.find_rows("red")[4], tiled_dataset.find_rows("red", has_object=False)[0]
    corpus = tiled_dataset.corpus.exclude_rows(0, positive, negative)
    ranking = run_feedback_round(
        corpus,
        TILED_DESCRIPTOR,
        tiled_dataset.create_boxed_example(0, "red"),
        tiled_dataset.get_examples([positive]),
        tiled_dataset.get_examples([negative]),
    )
    assert tiled_dataset.is_object_retrieved(ranking, "red")


@pytest.mark.parametrize("with_box", [False, True])
def test_trim_labels_shrinks_tiled_labels_and_preserves_retrieval(tiled_dataset, with_box):
    positives, negatives = tiled_dataset.find_rows("red")[::2], tiled_dataset.find_rows("red", has_object=False)[::2]
    example = tiled_dataset.create_boxed_example(0, "red") if with_box else None
    labels = example, tiled_dataset.get_examples(positives) * 15, tiled_dataset.get_examples(negatives) * 15
    assert len(serialize_value(get_strategy(TILED_DESCRIPTOR).trim_labels(*labels))) < len(serialize_value(labels)) / 4
    assert tiled_dataset.is_object_retrieved(
        run_feedback_round(tiled_dataset.corpus.exclude_rows(*positives, *negatives), TILED_DESCRIPTOR, *labels), "red"
    )
