"""Times a deletion of 1,000 images by filter, alone and beside 16 clients that patch images of the same collection.

    python -m benchmarks.write_contention

The two alternate. It starts a stack of its own, and fails if any request does.
"""

import argparse
import json
import statistics
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import batched
from pathlib import Path

from benchmarks.stored_images import create_ready_image, create_wavelet_features, write_images
from lookalike.domain.records import ImageRecord
from lookalike.storage.catalog import Catalog
from tests.support.images import FAST_OPTIONS
from tests.support.stack import Stack, clear_user_settings

COLLECTION_PATH = "/v1/collections/contention"
IMAGE_COUNT = 1000
SETTLE_S = 1
"""The query service indexes the new images, and the clients reach their steady rate, before a deletion starts."""


def add_images(catalog: Catalog, prefix: str, image_count: int) -> None:
    """Add `image_count` images whose metadata field `group` is `prefix`."""
    uid, features = catalog.collections.get_by_name("contention").uid, create_wavelet_features()
    images = [create_ready_image(uid, f"{prefix}-{index}", {"group": prefix}) for index in range(image_count)]

    def write_batch(batch: Sequence[ImageRecord]) -> None:
        write_images(catalog, catalog.collections.increment_revision(uid), batch, features)
        catalog.collections.update_ready_count(uid, [], batch)

    for batch in batched(images, 250, strict=False):
        catalog.database.run_transaction(partial(write_batch, batch))


def measure_deletion(stack: Stack, client_count: int) -> dict[str, float]:
    """Delete the group `deleted` while `client_count` clients patch, and return its time and the patches' figures."""
    stop_event = threading.Event()

    def patch_continuously(index: int) -> list[tuple[float, float]]:
        intervals = []
        while not stop_event.is_set():
            start_time, body = time.perf_counter(), {"metadata": {"time": time.time()}}
            stack.http.patch(f"{COLLECTION_PATH}/images/patched-{index}", json=body).raise_for_status()
            intervals.append((start_time, time.perf_counter()))
        return intervals

    with ThreadPoolExecutor(max(client_count, 1)) as executor:
        client_intervals = executor.map(patch_continuously, range(client_count))
        try:
            time.sleep(2 * SETTLE_S)
            start_time = time.perf_counter()
            response = stack.http.post(f"{COLLECTION_PATH}/deletions", json={"filter": {"group": "deleted"}})
            end_time = time.perf_counter()
        finally:
            stop_event.set()
    assert response.raise_for_status().json()["deleted"] == IMAGE_COUNT
    if not client_count:
        return {"alone_s": end_time - start_time}
    intervals = [interval for intervals in client_intervals for interval in intervals]
    return {
        "contended_s": end_time - start_time,
        "patches_per_s_before": sum(start_time - SETTLE_S < end <= start_time for _, end in intervals) / SETTLE_S,
        "patches_per_s_during": sum(start_time < end <= end_time for _, end in intervals) / (end_time - start_time),
        "slowest_patch_s": max(end - start for start, end in intervals),
    }


def main() -> None:
    """Print the median of each figure over the rounds, and the ratio of the two times."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--gateway-workers", type=int, default=1)
    options = parser.parse_args()
    clear_user_settings()
    with (
        tempfile.TemporaryDirectory() as directory,
        Stack(Path(directory) / "data", LOOKALIKE_GATEWAY_WORKERS=options.gateway_workers) as stack,
        closing(Catalog(stack.settings)) as catalog,
    ):
        stack.http.put(COLLECTION_PATH, json=FAST_OPTIONS).raise_for_status()
        add_images(catalog, "patched", options.clients)
        rounds: list[dict[str, float]] = [{} for _ in range(options.rounds)]
        for figures in rounds:
            for client_count in (0, options.clients):
                add_images(catalog, "deleted", IMAGE_COUNT)
                figures.update(measure_deletion(stack, client_count))
    medians = {name: round(statistics.median(figures[name] for figures in rounds), 2) for name in rounds[0]}
    print(json.dumps(medians | {"ratio": round(medians["contended_s"] / medians["alone_s"], 1)}))


if __name__ == "__main__":
    main()
