"""The queries of client-side syncs: listing by owner, and the queue of URL rechecks.

A recheck is the `fetch` stage of an image that is `ready`. The image stays `ready` unless its content has changed.
"""

from collections.abc import Sequence

from pymongo import UpdateOne

from lookalike.domain.records import ImageRecord, Upload
from lookalike.storage.database import Database
from lookalike.storage.leases import create_work_state
from lookalike.storage.repositories.images import RECORD_PROJECTION
from lookalike.storage.repositories.jobs import make_item_key


class SyncRepository:
    """Call its writing methods within a transaction."""

    def __init__(self, database: Database) -> None:
        self._table, self._job_items = database.images, database.job_items

    def list_owned_images(self, uid: str, owner: str, after: str, limit: int) -> list[ImageRecord]:
        """Return up to `limit` images of the non-empty `owner` with an id greater than `after`, in id order."""
        query = {"collection": uid, "owner": owner, "id": {"$gt": after}}
        documents = self._table.find(query, RECORD_PROJECTION, sort=["id"], limit=limit)
        return list(map(ImageRecord.model_validate, documents))

    def enqueue_rechecks(self, images: Sequence[ImageRecord], job_id: str) -> None:
        """Queue the `ready` `images` for the `fetch` stage. A running recheck loses its lease, as it may be stale."""
        writes = [
            UpdateOne(
                {"_id": image.key},
                {
                    "$set": {"work.fetch": create_work_state("fetch", image.upload.url)["fetch"]},
                    "$push": {"jobs": job_id},
                },
            )
            for image in images
        ]
        if writes:
            self._table.bulk_write(writes)

    def end_recheck(self, image: ImageRecord) -> None:
        """End the `fetch` stage of `image`. If its status is `queued`, start its `extract` stage."""
        is_queued = image.status == "queued"
        fields = {"work.extract": create_work_state("extract")["extract"]} if is_queued else {"jobs": []}
        self._table.update_one({"_id": image.key}, {"$set": fields, "$unset": {"work.fetch": ""}})

    def store_upload(self, key: str, upload: Upload) -> None:
        """Store `upload`, which has new validators, in the `ready` image `key` without changing its `updated_at`."""
        self._table.update_one({"_id": key}, {"$set": dict.fromkeys(("upload", "live"), upload.to_document())})

    def delete_job_items(self, image: ImageRecord) -> None:
        """Remove `image` from the jobs that wait for it."""
        self._job_items.delete_many({"_id": {"$in": [make_item_key(job_id, image.key) for job_id in image.jobs]}})
