"""Synthetic scenes with objects in known boxes, and a fake encoder fast enough for hundreds of them."""

from itertools import product

import numpy as np

from lookalike.descriptors.base import Features
from lookalike.descriptors.regions.descriptor import RegionsDescriptor
from lookalike.descriptors.regions.layout import GRID_SIZE
from lookalike.encoders.dinov2.encoder import DIMENSION, PATCH_SIZE
from lookalike.imaging.arrays import DecodedImage
from lookalike.ranking.corpus import Example, Ranking
from lookalike.ranking.strategies import get_strategy
from lookalike.runtime.serialization import deserialize_value, serialize_value
from tests.support.corpus import sort_ranking

OBJECT_COLORS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "yellow": (255, 255, 0)}
BACKGROUND_COLORS = [(gray, gray, blue) for gray, blue in product((70, 130, 190), (90, 170))]
OBJECT_SIDE = 4
"""In patches."""


class FakeEncoder:
    """Encodes each patch as random Fourier features of its color, so similar colors get similar tokens."""

    frequencies = np.random.default_rng(0).normal(0, 1 / 40, (3, DIMENSION // 2)).astype(np.float32)

    def encode_tokens(self, pixels):
        phases = pixels[PATCH_SIZE // 2 :: PATCH_SIZE, PATCH_SIZE // 2 :: PATCH_SIZE] @ self.frequencies
        patches = np.concatenate([np.sin(phases), np.cos(phases)], axis=2)
        return patches.mean(axis=(0, 1)), patches


class FakeEncoderProvider:
    """Provides a `FakeEncoder` for every model id."""

    def get_image_encoder(self, model_id):
        return FakeEncoder()


REGIONS_DESCRIPTOR = RegionsDescriptor(FakeEncoderProvider())
TILED_DESCRIPTOR = RegionsDescriptor(FakeEncoderProvider(), tile_side=GRID_SIZE * PATCH_SIZE)


def create_scene(seed, object_names, tiles_per_side=1):
    """Return an image with the objects side by side, and their normalized boxes by name.

    `seed` also selects the background color.
    """
    rng, side = np.random.default_rng(seed), GRID_SIZE * tiles_per_side
    colors, boxes = np.full((side, side, 3), BACKGROUND_COLORS[seed % len(BACKGROUND_COLORS)], float), {}
    for name, column in zip(object_names, rng.permutation(side // (OBJECT_SIDE + 3)), strict=False):
        x, y = column * (OBJECT_SIDE + 3) + 1, rng.integers(side - OBJECT_SIDE)
        colors[y : y + OBJECT_SIDE, x : x + OBJECT_SIDE] = OBJECT_COLORS[name]
        boxes[name] = tuple(np.array([x, y, x + OBJECT_SIDE, y + OBJECT_SIDE]) / side)
    pixels = rng.normal(colors, 8).clip(0, 255).astype(np.uint8).repeat(PATCH_SIZE, axis=0).repeat(PATCH_SIZE, axis=1)
    return DecodedImage(pixels, side * PATCH_SIZE, side * PATCH_SIZE), boxes


def create_boxed_example(descriptor, image, box):
    """Return an example of the square `image` with the crop given by the normalized `box`."""
    left, top, right, bottom = (round(fraction * image.width) for fraction in box)
    crop = DecodedImage(image.pixels[top:bottom, left:right], right - left, bottom - top)
    return Example(descriptor.extract_features(image), descriptor.extract_features(crop), box)


def sample_perturbed_features(image_features, count):
    """Return `count` random samples of `image_features`, with up to 20% noise on each global vector component."""
    rng = np.random.default_rng(0)
    return [
        Features(
            (features.global_vector * rng.uniform(0.8, 1.2, len(features.global_vector))).astype(np.float16),
            features.region_vectors,
            features.boxes,
        )
        for features in rng.choice(image_features, count)
    ]


def select_top_results(ranking, depth):
    """Return the top `depth` results of `ranking`, best first."""
    order = sort_ranking(ranking)[:depth]
    return Ranking(ranking.rows[order], ranking.scores[order], None if ranking.boxes is None else ranking.boxes[order])


def run_feedback_round(corpus, descriptor, example, positives=(), negatives=(), depth=1000):
    """Run feedback as the services do, including serialization, and return the top `depth` results."""
    strategy = get_strategy(descriptor)
    labels = strategy.trim_labels(example, positives, negatives)
    collection = corpus.include_all_rows()
    message = serialize_value([*labels, strategy.build_context(collection, *labels)])
    concept = deserialize_value(serialize_value(strategy.learn_concept(*deserialize_value(message))))
    return select_top_results(strategy.create_ranker(collection, concept)(corpus, depth), depth)
