"""Inserts image records that have no files or entries, for tests of catalog queries."""

import json
from datetime import UTC, datetime, timedelta

from lookalike.domain.file_fields import parse_local_time
from lookalike.domain.records import ImageRecord, Upload, make_image_key
from lookalike.storage.repositories.images import build_image_document

START_TIME = datetime(2024, 1, 1, tzinfo=UTC)


def insert_images(catalog, uid, images):
    """Insert `images`, which maps ids to (metadata, file attributes). An image whose attributes are None is queued.

    Every three consecutive images have the same `added_at`.
    """
    documents = []
    for index, (image_id, (metadata, attributes)) in enumerate(images.items()):
        upload = Upload(
            token="none", local_time=parse_local_time((attributes or {}).get("taken_at")), **attributes or {}
        )
        image = ImageRecord(
            key=make_image_key(uid, image_id),
            collection=uid,
            id=image_id,
            status="queued" if attributes is None else "ready",
            metadata=json.dumps(metadata, separators=(",", ":")),
            upload=upload,
            live=None if attributes is None else upload,
            updated_at=START_TIME + timedelta(milliseconds=index // 3),
        )
        documents.append(build_image_document(image))
    catalog.database.images.insert_many(documents)
