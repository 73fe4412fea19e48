"""Measures the memory of two query replicas on Milvus Lite, as one collection grows.

    python -m benchmarks.milvus_memory [SIZE...]

The images have generated `wavelet` features and metadata, and are written to the catalog as the extract service would.
"""

import argparse
import json
import random
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import batched
from pathlib import Path

import numpy as np
import psutil

from benchmarks.speed.meters import Results, read_status_mb
from lookalike.descriptors.base import Features
from lookalike.storage.catalog import Catalog
from tests.support.catalog_builder import extract_test_features
from tests.support.collection_client import CollectionClient
from tests.support.fault_injection import retry_until_available
from tests.support.images import create_image
from tests.support.index_harness import ImageSpec, IndexHarness
from tests.support.milvus_server import MilvusServer
from tests.support.stack import Stack, clear_user_settings

SEARCH_COUNT = 30
TIMEOUT_S = 1800


@cache
def get_base_features(seed: int) -> Features:
    return extract_test_features(create_image(seed))[2]["wavelet"]


class WaveletSpec(ImageSpec):
    """A random variation of one of 100 generated images."""

    descriptor_name = "wavelet"

    def get_features(self, frame: int = 0, figure: int = 0) -> Features:
        features = get_base_features(self.seed % 100)
        factors = np.random.default_rng(self.seed).uniform(0.7, 1.3, len(features.global_vector))
        return replace(features, global_vector=(features.global_vector * factors).astype(np.float16))


def add_images(harness: IndexHarness, seeds: range) -> None:
    for batch in batched(seeds, 500, strict=False):
        harness.put_images({str(seed): WaveletSpec(seed, {"shelf": seed % 10, "price": seed / 7}) for seed in batch})


def measure_replicas(client: CollectionClient, image_ids: list[str]) -> Results:
    """Wait for the index, run `SEARCH_COUNT` searches by id, and return each replica's `RssAnon` in megabytes."""
    for image_id in [image_ids[-1], *random.Random(0).sample(image_ids, SEARCH_COUNT)]:
        response = retry_until_available(partial(client.post, "/search", json={"id": image_id}), TIMEOUT_S)
        assert response.json()["results"]
    pids = client.stack.pids
    return {name: round(read_status_mb(psutil.Process(pids[name]), "RssAnon")) for name in ("query", "query-2")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[1000, 10_000, 25_000, 50_000])
    sizes = parser.parse_args().sizes
    clear_user_settings()
    with (
        tempfile.TemporaryDirectory() as directory,
        MilvusServer(directory) as server,
        Stack(Path(directory) / "data", "--query", 2, "--extract", 1, LOOKALIKE_MILVUS_URL=server.url) as stack,
        closing(Catalog(stack.settings)) as catalog,
    ):
        client = CollectionClient(stack, "generated")
        harness = IndexHarness(catalog, client.name)
        for size in sizes:
            start_time = time.monotonic()
            add_images(harness, range(len(harness.images), size))
            results = {"images": size, "rss_anon_mb": measure_replicas(client, list(harness.images))}
            print(json.dumps(results | {"elapsed_s": round(time.monotonic() - start_time)}), flush=True)


if __name__ == "__main__":
    main()
