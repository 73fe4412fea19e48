"""Synthesizes the features of many images by interpolating those of a few seed photos and crops."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.features import create_descriptors, decode_for_descriptors
from lookalike.descriptors.base import Features
from lookalike.domain.records import Generation
from lookalike.encoders.dinov2.encoder import DIMENSION
from lookalike.imaging.arrays import DecodedImage, Pixels, l2_normalize, to_float32
from lookalike.matching.keypoint_codes import CODE_BITS, Records
from lookalike.methods import KEYPOINT_DESCRIPTOR, list_selectable_descriptors
from lookalike.runtime.serialization import deserialize_value, serialize_value

NEIGHBOR_COUNT = 100
UNIT_VECTOR_DESCRIPTORS = ("regions", "semantic")
type FeatureSet = dict[str, Features]
"""The features of one image by descriptor name."""


def extract_seed_features(
    photos: list[Path], crop_count: int, generation: Generation, cache_path: Path
) -> list[FeatureSet]:
    """Return the features of each photo, then of `crop_count` random crops. They are cached in `cache_path`."""
    if not cache_path.exists():
        descriptors = create_descriptors(generation.descriptors)
        rng, seeds = np.random.default_rng(0), []
        for index, photo in enumerate(islice(cycle(photos), len(photos) + crop_count)):
            image = decode_for_descriptors(photo.read_bytes(), descriptors.values())
            image = image if index < len(photos) else _sample_crop(image.pixels, rng)
            seeds.append({name: descriptor.extract_features(image) for name, descriptor in descriptors.items()})
        cache_path.write_bytes(serialize_value(seeds))
    return deserialize_value(cache_path.read_bytes())


def _sample_crop(pixels: Pixels, rng: np.random.Generator) -> DecodedImage:
    """Return a random crop with 10% to 60% of the area of `pixels`, mirrored with probability 0.5."""
    side_fractions = math.sqrt(rng.uniform(0.1, 0.6)) * rng.uniform(0.85, 1.15, 2)
    height, width = np.ceil(side_fractions * pixels.shape[:2]).astype(int).tolist()
    y, x = rng.integers(0, [len(pixels) - height + 1, pixels.shape[1] - width + 1])
    crop = pixels[y : y + height, x : x + width][:, :: rng.choice([1, -1])]
    return DecodedImage(np.ascontiguousarray(crop), width, height)


def generate_blends(
    seeds: list[FeatureSet], count: int, max_batch_size: int = 500
) -> Iterator[list[tuple[int, FeatureSet]]]:
    """Yield `count` blends in batches, each as (index of its primary seed, features).

    A blend is a weighted mean of four seeds: the primary with a weight of 0.4 to 0.8, two of its `NEIGHBOR_COUNT`
    nearest neighbors, and a random seed. Each region is averaged, with the same weights, with the most similar region
    of each other seed. Boxes and layouts are those of the primary seed. For keypoints, see `_sample_keypoints`.
    """
    rng = np.random.default_rng(1)
    names = list_selectable_descriptors(seeds[0])
    seed_vectors = {name: to_float32(np.stack([seed[name].global_vector for seed in seeds])) for name in names}
    seed_regions = {name: np.stack([seed[name].region_vectors for seed in seeds]) for name in names}
    seed_records = np.concatenate([seed[KEYPOINT_DESCRIPTOR].region_vectors for seed in seeds])
    neighbors = np.argsort(-seed_vectors["regions"] @ seed_vectors["regions"].T, axis=1)
    neighbors = neighbors[:, 1 : NEIGHBOR_COUNT + 1].copy()
    normalized_regions = l2_normalize(seed_regions["regions"][..., :DIMENSION])
    sectors = seed_regions["sectors"].astype(np.float32)
    for offset in range(0, count, max_batch_size):
        batch_size = min(max_batch_size, count - offset)
        primary_indices, random_indices = rng.integers(len(seeds), size=(2, batch_size))
        neighbor_indices = neighbors[primary_indices, rng.integers(neighbors.shape[1], size=(2, batch_size))]
        parent_indices = np.column_stack([primary_indices, *neighbor_indices, random_indices])
        primary_weights = rng.uniform(0.4, 0.8, (batch_size, 1))
        other_weights = (1 - primary_weights) * rng.dirichlet([1, 1, 1], batch_size)
        weights = np.hstack([primary_weights, other_weights]).astype(np.float32)
        global_vectors = {}
        for name, vectors in seed_vectors.items():
            mean_vectors = np.einsum("np,npd->nd", weights, vectors[parent_indices])
            if name in UNIT_VECTOR_DESCRIPTORS:
                mean_vectors = l2_normalize(mean_vectors)
            global_vectors[name] = mean_vectors.astype(np.float16)
        region_vectors = {name: regions[primary_indices] for name, regions in seed_regions.items()}
        region_vectors["sectors"][:] = np.einsum("np,nprd->nrd", weights, sectors[parent_indices])
        batch = []
        for row, seed_index in enumerate(primary_indices.tolist()):
            parent_regions = normalized_regions[parent_indices[row]]
            nearest_indices = (parent_regions @ parent_regions[0].T).argmax(axis=1)
            mean_regions = np.einsum("p,prd->rd", weights[row], parent_regions[np.arange(4)[:, None], nearest_indices])
            scales = 127 / np.abs(mean_regions).max(axis=1, keepdims=True)
            region_vectors["regions"][row, :, :DIMENSION] = np.rint(mean_regions * scales)
            features = {
                name: Features(global_vectors[name][row], region_vectors[name][row], seeds[seed_index][name].boxes)
                for name in names
            }
            features[KEYPOINT_DESCRIPTOR] = _sample_keypoints(seeds[seed_index][KEYPOINT_DESCRIPTOR], seed_records, rng)
            batch.append((seed_index, features))
        yield batch


def _sample_keypoints(template: Features, seed_records: Records, rng: np.random.Generator) -> Features:
    """Return as many keypoints as `template` has, from `seed_records`, with an eighth of the code bits flipped."""
    records = seed_records[rng.integers(len(seed_records), size=len(template.region_vectors))]
    records[:, : CODE_BITS // 8] ^= np.packbits(rng.random((len(records), CODE_BITS)) < 1 / 8, axis=1)
    return replace(template, region_vectors=records)
