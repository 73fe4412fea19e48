"""Populates a running stack: uploads real photos, and writes blends to the catalog as the extract service would."""

import json
import random
import time
from contextlib import closing
from functools import partial
from hashlib import sha256
from pathlib import Path

import psutil

from benchmarks.million.blends import FeatureSet, extract_seed_features, generate_blends
from benchmarks.speed.meters import Results, list_process_tree, read_status_mb
from lookalike import Client, Item
from lookalike.domain.records import ImageRecord, Upload, generate_token, get_current_time, make_image_key
from lookalike.storage.catalog import Catalog
from lookalike.storage.repositories.images import build_image_document
from lookalike_query.service import CLEANUP_INTERVAL_S
from tests.support.stack import Stack

COLLECTION_NAME = "million"
FILTERS = {"all": None, "10%": {"shelf": 3}, "0.1%": {"price": {"gte": 500, "lt": 501}}}


def generate_metadata(image_id: str) -> dict[str, float]:
    """Return random metadata, seeded by `image_id`, with the fields that `FILTERS` use."""
    rng = random.Random(image_id)
    return {"shelf": rng.randrange(10), "price": rng.randrange(100_000) / 100, "sku": rng.randrange(250_000)}


def split_photos(photos: list[Path], real_count: int) -> tuple[dict[str, Path], list[Path]]:
    """Return the photos to upload by image id, and the photos to blend.

    The sets are disjoint, because a blend that contains a query would be an unrealistically close neighbor.
    """
    shuffled_photos, real_count = random.Random(0).sample(photos, len(photos)), min(real_count, len(photos) // 2)
    uploaded_photos = {f"real/{index:04}": photo for index, photo in enumerate(shuffled_photos[:real_count])}
    return uploaded_photos, shuffled_photos[real_count:]


def build_collection(stack: Stack, photos: list[Path], image_count: int, real_count: int, crop_count: int) -> Results:
    """Create the collection with `image_count` images, and return the query service's CPU time and memory.

    The query service replicates throughout, so its index grows and is trained like that of a real collection.
    """
    uploaded_photos, seed_photos = split_photos(photos, real_count)
    with Client(stack.url, stack.key) as client, closing(Catalog(stack.settings)) as catalog:
        if catalog.collections.find_by_name(COLLECTION_NAME):
            raise SystemExit(f"{stack.data} already contains the collection. Measure it, or use another directory.")
        client.add(
            COLLECTION_NAME,
            [Item(path, image_id, metadata=generate_metadata(image_id)) for image_id, path in uploaded_photos.items()],
        )
        collection = catalog.collections.get_by_name(COLLECTION_NAME)
        seeds = extract_seed_features(seed_photos, crop_count, collection.active, stack.data / "seeds")
        blend_count = 0
        for batch in generate_blends(seeds, image_count - len(uploaded_photos)):
            entries = [
                (
                    _create_blend_record(collection.uid, index, seed_photos[seed_index % len(seed_photos)]),
                    {collection.active.number: features},
                )
                for index, (seed_index, features) in enumerate(batch, blend_count)
            ]
            catalog.database.images.insert_many(build_image_document(image) for image, _ in entries)
            catalog.database.run_transaction(partial(_write_entries, catalog, collection.uid, entries))
            blend_count += len(batch)
            print(f"\r{blend_count:,} blends loaded", end="", flush=True)
    print("\nWaiting for the index to be trained")
    query_process = psutil.Process(stack.pids["query"])
    while query_process.cpu_percent(CLEANUP_INTERVAL_S + 5) > 3:
        time.sleep(1)
    return {
        "query_cpu_s": round(sum(query_process.cpu_times()[:2])),
        "rss_anon_mb": read_anonymous_rss_mb(query_process.pid),
    }


def read_anonymous_rss_mb(pid: int) -> int:
    """Return the anonymous resident memory of the process `pid` and its descendants, in megabytes."""
    return round(sum(read_status_mb(process, "RssAnon") for process in list_process_tree(pid)))


def _write_entries(
    catalog: Catalog, collection_uid: str, entries: list[tuple[ImageRecord, dict[int, FeatureSet]]]
) -> None:
    """Write `entries`, and update the collection's ready count. Must run in a transaction."""
    catalog.entries.write_entries(catalog.collections.increment_revision(collection_uid), entries)
    catalog.collections.update_ready_count(collection_uid, [], [image for image, _ in entries])


def _create_blend_record(collection_uid: str, index: int, photo: Path) -> ImageRecord:
    """Return the record of a blend. Its original is the primary seed `photo`, so `copies` verifies real pixels."""
    image_id = f"blend/{index:07}.jpg"
    key, digest = make_image_key(collection_uid, image_id), sha256(image_id.encode()).hexdigest()
    upload = Upload(
        token=generate_token(collection_uid, key), path=str(photo), sha256=digest, bytes=100_000, width=800, height=600
    )
    metadata_json = json.dumps(generate_metadata(image_id))
    return ImageRecord(
        key=key,
        collection=collection_uid,
        id=image_id,
        status="ready",
        metadata=metadata_json,
        upload=upload,
        live=upload,
        updated_at=get_current_time(),
    )
