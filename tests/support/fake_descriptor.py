"""A descriptor and features that have the shapes of real ones, but need no image or model."""

import json

import numpy as np

from lookalike.descriptors.base import Descriptor, Features
from lookalike_query.index.base import IndexedImage, Upsert

DIMENSION = 32
CLUSTER_CENTERS = np.random.default_rng(0).normal(size=(40, DIMENSION))


class FakeDescriptor(Descriptor):
    """Compares the vectors of `create_features` by L2 distance."""

    name = "fake"

    def extract_features(self, image):
        return create_features(0)

    def compute_index_vectors(self, global_vectors):
        return global_vectors.astype(np.float32)

    def decode_instances(self, region_vectors):
        return region_vectors.astype(np.float32) / 32


DESCRIPTORS = {"fake": FakeDescriptor()}


def create_features(seed):
    """Return random features with one to four regions. The vectors are clustered, as real ones are."""
    rng = np.random.default_rng(seed)
    region_count = rng.integers(1, 5)
    centers = CLUSTER_CENTERS[rng.integers(len(CLUSTER_CENTERS), size=region_count + 1)]
    vectors = centers + rng.normal(scale=0.5, size=centers.shape)
    region_vectors = np.clip(vectors[1:] * 32, -127, 127).astype(np.int8)
    return Features(vectors[0].astype(np.float16), region_vectors, rng.random((region_count, 4)).astype(np.float16))


def create_upsert(image_id, seed, metadata=None):
    """Return the upsert of a 200 × 100 image whose token, hash and features depend only on `seed`."""
    image = IndexedImage(image_id, f"token-{seed}", f"hash-{seed}", 200, 100, 5000, json.dumps(metadata or {}))
    return Upsert(image, {"fake": create_features(seed)})


def create_upserts(seeds):
    """Return a change for each seed, under the id `str(seed)`."""
    return {str(seed): create_upsert(str(seed), seed) for seed in seeds}


def get_ids(view, rows):
    """Return the ids in the stored records of `rows`."""
    return [image.id for image in view.get_images(rows)]
