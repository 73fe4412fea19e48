"""Writes `ready` images to the catalog directly, which is far faster than uploading them. They have no files."""

import json
from collections.abc import Iterable

from lookalike.domain.records import (
    CollectionRecord,
    ImageRecord,
    Upload,
    generate_token,
    get_current_time,
    make_image_key,
)
from lookalike.storage.catalog import Catalog
from lookalike.storage.repositories.images import build_image_document
from tests.support.catalog_builder import extract_test_features
from tests.support.images import create_image

DISTINCT_IMAGE_COUNT = 20


def create_ready_image(uid: str, image_id: str, metadata: dict) -> ImageRecord:
    key = make_image_key(uid, image_id)
    upload = Upload(token=generate_token(uid, key), sha256=2 * key, bytes=5000, width=64, height=48)
    fields = {"status": "ready", "upload": upload, "live": upload, "updated_at": get_current_time()}
    return ImageRecord(key=key, collection=uid, id=image_id, metadata=json.dumps(metadata), **fields)


def create_wavelet_features() -> list[dict]:
    """Return the features of `DISTINCT_IMAGE_COUNT` images, by generation number."""
    return [
        {1: {"wavelet": extract_test_features(create_image(seed))[2]["wavelet"]}}
        for seed in range(DISTINCT_IMAGE_COUNT)
    ]


def write_images(catalog: Catalog, collection: CollectionRecord, images: Iterable[ImageRecord], features: list) -> None:
    """Insert `images` and their entries at the revision of `collection`, within a transaction."""
    entries = [(image, features[index % len(features)]) for index, image in enumerate(images)]
    catalog.database.images.insert_many(build_image_document(image) for image, _ in entries)
    catalog.entries.write_entries(collection, entries)
