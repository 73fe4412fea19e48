"""Image records: submission, lookup, stage results, metadata updates, retries and deletion."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from typing import Any, Literal

from pymongo import InsertOne, UpdateOne
from pymongo.errors import DuplicateKeyError

from lookalike.domain.filters import AllOf, Filter
from lookalike.domain.records import (
    CollectionRecord,
    Document,
    ImageRecord,
    ImageSubmission,
    Provenance,
    Stage,
    Upload,
    get_current_time,
    make_image_key,
)
from lookalike.domain.urls import strip_credentials
from lookalike.errors import NotFoundError
from lookalike.models import ImageStatus
from lookalike.runtime.logging import get_request_id
from lookalike.storage.database import Database
from lookalike.storage.filter_query import build_field_documents, compile_filter
from lookalike.storage.image_order import ID_ORDER, ImageOrder
from lookalike.storage.leases import Lease, create_work_state
from lookalike.storage.repositories.collections import CollectionRepository
from lookalike.storage.repositories.deletion_queue import DeletionQueue
from lookalike.storage.repositories.entries import EntryRepository, GenerationFeatures
from lookalike.storage.repositories.jobs import JobRepository
from lookalike.storage.transaction_cost import TRANSACTION_SIZE, batch_by_cost

MATCH_ALL = AllOf(())
RECORD_PROJECTION = {"facts": False, "work": False}
HAS_FAILED_REPLACEMENT = {"failed_replacement": {"$exists": True}}
OPTIONAL_FIELDS = {name for name, field in ImageRecord.model_fields.items() if field.default is None} | {"facts"}
CONFLICT_MESSAGE = (
    "This id already holds a different image from another origin, so nothing was changed. "
    "Replace that image, keep both, or use another id."
)


class ConcurrentUpdateError(Exception):
    """A submission appeared unchanged, so its bytes were not stored, but its image has changed since."""


def is_unchanged(image: ImageRecord, submission: ImageSubmission) -> bool:
    """Return whether `submission` matches the latest upload of `image`. A failed image never matches."""
    old_upload, new_upload = image.upload, submission.upload
    if (
        submission.force
        or image.status == "failed"
        or (old_upload.url, old_upload.path, old_upload.stamp) != (new_upload.url, new_upload.path, new_upload.stamp)
    ):
        return False
    if new_upload.url or new_upload.path:
        return image.version == submission.version
    return old_upload.sha256 == new_upload.sha256


def is_conflict(image: ImageRecord, submission: ImageSubmission) -> bool:
    """Return whether `submission` would replace a different image from another origin without permission."""
    if submission.on_conflict == "replace" or image.status == "failed" or _has_same_source(image, submission):
        return False
    if image.origin is None:
        return submission.upload.path is None or submission.upload.path != image.upload.path
    return submission.origin != image.origin


def _has_same_source(image: ImageRecord, submission: ImageSubmission) -> bool:
    """Return whether `submission` has the URL, the unmodified path or the bytes of `image`."""
    old_upload, new_upload = image.upload, submission.upload
    if new_upload.url:
        return old_upload.url is not None and strip_credentials(old_upload.url) == strip_credentials(new_upload.url)
    if new_upload.path:
        return (old_upload.path, old_upload.stamp) == (new_upload.path, new_upload.stamp)
    return old_upload.sha256 == new_upload.sha256


def _select_origin(image: ImageRecord, submission: ImageSubmission) -> str | None:
    """Return the origin of `image` after `submission`. The same content changes it only with `replace`."""
    if not _has_same_source(image, submission):
        return submission.origin
    if submission.on_conflict == "replace":
        return submission.origin or image.origin
    return image.origin or submission.origin


def _select_owner(image: ImageRecord, submission: ImageSubmission) -> str | None:
    """Return the owner of `image` after `submission`. Sending content that is already stored gives no ownership."""
    is_replacement = submission.on_conflict == "replace"
    if _select_origin(image, submission) != image.origin:
        return submission.owner if is_replacement or not _has_same_source(image, submission) else ""
    if (is_replacement and submission.owner) or (image.owner is None and submission.origin == image.origin):
        return submission.owner
    return image.owner


def build_image_document(image: ImageRecord) -> Document:
    """Return the document for `image`, with its flattened metadata in `facts`."""
    field_documents = build_field_documents(image.metadata)
    return image.to_document() | ({"facts": field_documents} if field_documents else {})


def select_initial_stage(upload: Upload) -> Literal["fetch", "extract"]:
    """Return the stage that a queued `upload` needs: `fetch` for a URL that is not downloaded yet, else `extract`."""
    return "fetch" if upload.url and not upload.sha256 else "extract"


def _create_initial_work(upload: Upload) -> Document:
    stage = select_initial_stage(upload)
    return create_work_state(stage, upload.url if stage == "fetch" else None)


def _create_work_fields(stage: Stage) -> Document:
    """Return the `$set` fields that queue an image for `stage` without changing its other stages."""
    return {f"work.{stage}": create_work_state(stage)[stage]}


def _build_result_update(
    stage: Stage, collection: CollectionRecord, image: ImageRecord, features: GenerationFeatures | None
) -> UpdateOne:
    """Return the update that stores `image` and ends its `stage`. `features` is None after a failure."""
    # During a reindex, `jobs` wait for a queued replacement or for a recheck of the URL.
    fields: Document = image.to_document() | ({} if stage == "reindex" else {"jobs": []})
    unset_fields = {f"work.{stage}", *(OPTIONAL_FIELDS - {"facts"})}
    if features is not None and collection.generations[-1].number not in features:
        # A reindex began during the extraction.
        fields |= _create_work_fields("reindex")
    elif features is not None:
        unset_fields.add("work.reindex")
    return UpdateOne({"_id": image.key}, {"$set": fields, "$unset": dict.fromkeys(unset_fields - fields.keys(), "")})


class ImageRepository:
    """Stores image records, and keeps entries, counts and job items consistent with them."""

    def __init__(
        self,
        database: Database,
        collections: CollectionRepository,
        entries: EntryRepository,
        jobs: JobRepository,
        deletion_queue: DeletionQueue,
    ) -> None:
        self._database, self._table = database, database.images
        self._collections, self._entries, self._jobs, self._deletion_queue = collections, entries, jobs, deletion_queue

    def find_by_keys(self, keys: Collection[str]) -> list[ImageRecord]:
        return self._find_by_query({"_id": {"$in": list(keys)}})

    def find_by_ids(self, uid: str, ids: Collection[str]) -> dict[str, ImageRecord]:
        """Return the existing images among `ids` in the collection `uid`, by id."""
        return {image.id: image for image in self.find_by_keys([make_image_key(uid, image_id) for image_id in ids])}

    def get_image(self, uid: str, image_id: str) -> ImageRecord:
        """Return the image `image_id`, or raise NotFoundError."""
        if images := self.find_by_ids(uid, [image_id]):
            return images[image_id]
        raise NotFoundError(f"The collection has no image {image_id!r}. Ids are case-sensitive.")

    def list_images(
        self,
        uid: str,
        limit: int,
        after: str = "",
        status: ImageStatus | None = None,
        filter_tree: Filter = MATCH_ALL,
        *,
        replacement_failed: bool = False,
        order: ImageOrder = ID_ORDER,
    ) -> list[ImageRecord]:
        """Return up to `limit` images that match all conditions and follow the cursor `after` in `order`."""
        query = {"collection": uid} | ({"status": status} if status else {})
        conditions = [query, compile_filter(filter_tree), HAS_FAILED_REPLACEMENT if replacement_failed else {}]
        images: list[ImageRecord] = []
        for index_range in order.iterate_ranges(after):
            if remaining_count := limit - len(images):
                range_query = {"$and": [*conditions, index_range]}
                images += self._find_by_query(range_query, sort=order.sort_keys, limit=remaining_count)
        return images

    def find_matching(self, uid: str, ids: Sequence[str], filter_tree: Filter) -> list[ImageRecord]:
        """Return the existing images among `ids` that match `filter_tree`."""
        keys = [make_image_key(uid, image_id) for image_id in ids]
        return self._find_by_query({"$and": [{"_id": {"$in": keys}}, compile_filter(filter_tree)]})

    def iterate_images(self, uid: str, **conditions: Any) -> Iterator[ImageRecord]:
        """Yield the images that match the `conditions` of `list_images`, without holding a cursor between pages."""
        after = ""
        while images := self.list_images(uid, TRANSACTION_SIZE, after, **conditions):
            after = images[-1].id
            yield from images

    def iterate_by_ids(self, uid: str, ids: Iterable[str]) -> Iterator[ImageRecord]:
        """Yield each existing image among `ids` once."""
        for page_ids in batched(dict.fromkeys(ids), TRANSACTION_SIZE, strict=False):
            yield from self.find_by_ids(uid, page_ids).values()

    def batch_writes[T](
        self,
        uid: str,
        items: Iterable[T],
        get_id: Callable[[T], str],
        get_added_metadata: Callable[[T], str | None] = lambda _: None,
    ) -> Iterator[list[T]]:
        """Yield `items`, each of which writes one image, in lists that one short transaction can write."""

        def iterate_stored_metadata() -> Iterator[tuple[T, str | None]]:
            for page in batched(items, TRANSACTION_SIZE, strict=False):
                query = {"_id": {"$in": [make_image_key(uid, get_id(item)) for item in page]}}
                texts = {image["id"]: image.get("metadata") for image in self._table.find(query, ["id", "metadata"])}
                yield from ((item, texts.get(get_id(item))) for item in page)

        for batch in batch_by_cost(iterate_stored_metadata(), lambda pair: (pair[1], get_added_metadata(pair[0]))):
            yield [item for item, _ in batch]

    def count_searchable(self, uid: str, filter_tree: Filter) -> int:
        """Return the number of images that have a live upload and match `filter_tree`."""
        query = {"collection": uid, "live": {"$exists": True}}
        return self._table.count_documents({"$and": [query, compile_filter(filter_tree)]})

    def count_failed_replacements(self, uids: Sequence[str]) -> Counter[str]:
        """Count the images that have a failed replacement, for each of the collections `uids`."""
        return self._table.count_by_collection(uids, HAS_FAILED_REPLACEMENT, hint="failed_replacements")

    def _find_by_query(self, query: Document, **options: Any) -> list[ImageRecord]:
        return [
            ImageRecord.model_validate(document) for document in self._table.find(query, RECORD_PROJECTION, **options)
        ]

    def accept_new_submission(self, uid: str, submission: ImageSubmission) -> ImageRecord:
        """Insert a presumably new image without a transaction. If it exists, use `accept_submissions`."""
        image = self._apply_submission(uid, submission, None, None)
        with suppress(DuplicateKeyError):
            self._table.insert_one(build_image_document(image) | {"work": _create_initial_work(image.upload)})
            return image
        return self.accept_submissions(uid, [submission])[0]

    def accept_submissions(
        self, uid: str, submissions: Sequence[ImageSubmission], job_id: str | None = None, *, are_new: bool = False
    ) -> list[ImageRecord]:
        """Record one transaction's submissions, which have distinct ids and whose files are already durable.

        A submission that conflicts with a stored image becomes an error of `job_id`, and is omitted from the result.
        `are_new` is a hint that no id exists yet. New images do not write the collection, so they wait for no writer.
        """
        write_batch = partial(self.write_submissions, uid, submissions, job_id)
        if are_new:
            return self._database.run_transaction(write_batch)
        return self._collections.run_batch_write(uid, write_batch)

    def write_submissions(
        self, uid: str, submissions: Sequence[ImageSubmission], job_id: str | None
    ) -> list[ImageRecord]:
        """Write `submissions` within a transaction, and return the records of those that were accepted."""
        stored_images = self.find_by_ids(uid, [submission.id for submission in submissions])
        rejected_submissions = {
            submission.id: submission
            for submission in submissions
            if submission.id in stored_images and is_conflict(stored_images[submission.id], submission)
        }
        submissions = [submission for submission in submissions if submission.id not in rejected_submissions]
        stored_images = {
            image_id: image for image_id, image in stored_images.items() if image_id not in rejected_submissions
        }
        images = [
            self._apply_submission(uid, submission, stored_images.get(submission.id), job_id)
            for submission in submissions
        ]
        writes: list[InsertOne[Document] | UpdateOne] = []
        unused_tokens = {submission.upload.token for submission in rejected_submissions.values() if submission.stored}
        for submission, image in zip(submissions, images, strict=True):
            old_image = stored_images.get(image.id)
            if old_image is None:
                writes.append(InsertOne(build_image_document(image) | {"work": _create_initial_work(image.upload)}))
                continue
            written_tokens = {submission.upload.token} if submission.stored else set()
            unused_tokens |= (old_image.tokens | written_tokens) - image.tokens
            if image != old_image:
                writes.append(self._build_update(image, requeue=image.upload != old_image.upload))
        if writes:
            self._table.bulk_write(writes)
        self._update_entry_metadata(
            uid, [image for image in images if image.live and image.metadata != stored_images[image.id].metadata]
        )
        self._collections.update_ready_count(uid, stored_images.values(), images)
        self._deletion_queue.enqueue_tokens(unused_tokens)
        if job_id:
            self._jobs.add_items(job_id, uid, images)
            self._jobs.add_errors(job_id, uid, dict.fromkeys(rejected_submissions, CONFLICT_MESSAGE), conflict=True)
        return images

    @staticmethod
    def _apply_submission(
        uid: str, submission: ImageSubmission, old_image: ImageRecord | None, job_id: str | None
    ) -> ImageRecord:
        """Return the record that results from applying `submission` to `old_image`, which is None for a new id."""
        if (
            submission.upload.sha256
            and not submission.stored
            and not (old_image and is_unchanged(old_image, submission))
        ):
            raise ConcurrentUpdateError
        provenance = Provenance(
            version=submission.version,
            origin=_select_origin(old_image, submission) if old_image else submission.origin,
            owner=_select_owner(old_image, submission) if old_image else submission.owner,
        )
        if old_image and is_unchanged(old_image, submission):
            image = old_image.copy_with(failed_replacement=None, **provenance.model_dump())
        else:
            key = make_image_key(uid, submission.id)
            image = old_image or ImageRecord(
                key=key,
                collection=uid,
                id=submission.id,
                status="queued",
                upload=submission.upload,
                updated_at=get_current_time(),
            )
            image = image.queue_upload(submission.upload, provenance).copy_with(request_id=get_request_id())
        if submission.merge_metadata:
            image = submission.merge_metadata(image)
        else:
            image = image.copy_with(metadata=submission.metadata or image.metadata)
        if image != old_image:
            image = image.copy_with(updated_at=get_current_time())
        return image.copy_with(jobs=[*image.jobs, job_id]) if job_id and image.status == "queued" else image

    @staticmethod
    def _build_update(image: ImageRecord, *, requeue: bool = False) -> UpdateOne:
        """Return the update that stores `image`.

        `requeue` invalidates any lease on the previous upload. A reindex of the live upload continues.
        """
        fields = build_image_document(image)
        unset_fields = dict.fromkeys(OPTIONAL_FIELDS - fields.keys(), "")
        if requeue:
            work = {f"work.{stage}": state for stage, state in _create_initial_work(image.upload).items()}
            fields |= work
            unset_fields |= dict.fromkeys({"work.fetch", "work.extract"} - work.keys(), "")
        return UpdateOne({"_id": image.key}, {"$set": fields, "$unset": unset_fields})

    def _update_entry_metadata(self, uid: str, images: Sequence[ImageRecord]) -> None:
        if images:
            self._entries.update_metadata(self._collections.increment_revision(uid), images)

    def find_leased(self, lease: Lease, keys: Sequence[str]) -> list[ImageRecord]:
        """Return the images among `keys` that `lease` still holds."""
        return self._find_by_query(lease.build_filter(keys))

    def record_download(self, lease: Lease, upload: Upload) -> bool:
        """Store `upload` and move the leased image from `fetch` to `extract`. Return False if `lease` is lost."""
        fields = {"upload": upload.to_document()} | _create_work_fields("extract")
        update = {"$set": fields, "$unset": {"work.fetch": ""}}
        return bool(self._table.update_one(lease.build_filter(), update).modified_count)

    def write_stage_results(
        self,
        stage: Stage,
        collection: CollectionRecord,
        images: Sequence[ImageRecord],
        features: Mapping[str, GenerationFeatures],
    ) -> None:
        """Store `images` and end their `stage`, within a transaction. `features` has the successful images, by key."""
        if images:
            self._table.bulk_write(
                [_build_result_update(stage, collection, image, features.get(image.key)) for image in images]
            )

    def enqueue_reindex_batch(self, uid: str, after: str, limit: int) -> str | None:
        """Queue the searchable images among the `limit` ids that follow `after` for the `reindex` stage.

        Returns the next value of `after`, or None at the end of the collection.
        """
        query = {"collection": uid, "id": {"$gt": after}}
        page = self._table.find(query, ["id"], sort=["id"], limit=limit).to_list()
        keys = [document["_id"] for document in page]
        self._table.update_many(
            {"_id": {"$in": keys}, "live": {"$exists": True}, "work.reindex": None},
            {"$set": _create_work_fields("reindex")},
        )
        return page[-1]["id"] if len(page) == limit else None

    def has_pending_reindex(self, uid: str) -> bool:
        """Return whether an image of the collection `uid` is queued or leased for the `reindex` stage."""
        return self._table.find_one({"collection": uid, "work.reindex.due": {"$exists": True}}, ["_id"]) is not None

    def patch_metadata(
        self, uid: str, image_id: str, transform_metadata: Callable[[dict[str, Any]], str], origin: str | None = None
    ) -> ImageRecord:
        """Store the JSON text `transform_metadata(metadata)` as the metadata, and set `origin` if it is not None."""

        def update_metadata() -> ImageRecord:
            old_image = self.get_image(uid, image_id)
            return self.update_record(
                old_image,
                metadata=transform_metadata(json.loads(old_image.metadata)),
                origin=origin or old_image.origin,
            )

        return self._collections.run_write(uid, update_metadata)

    def update_record(self, old_image: ImageRecord, **changes: Any) -> ImageRecord:
        """Apply `changes` to `old_image` within a transaction, without queueing work, and return the new record."""
        if (image := old_image.copy_with(**changes)) == old_image:
            return old_image
        image = image.copy_with(updated_at=get_current_time())
        self._table.bulk_write([self._build_update(image)])
        self._update_entry_metadata(
            image.collection, [image] if image.live and image.metadata != old_image.metadata else []
        )
        self._deletion_queue.enqueue_tokens(old_image.tokens - image.tokens)
        return image

    def write_metadata(self, uid: str, images: Sequence[ImageRecord]) -> None:
        """Store `images`, whose metadata alone has changed, within the transaction that read them."""
        if images:
            self._table.bulk_write([self._build_update(image) for image in images])
            self._update_entry_metadata(uid, [image for image in images if image.live])

    def dismiss_failed_replacement(self, uid: str, image_id: str) -> None:
        """Discard the failed replacement of `image_id`, if it has one. The image itself is not changed."""
        self._database.run_transaction(
            lambda: self.update_record(self.get_image(uid, image_id), failed_replacement=None)
        )

    def retry_failed(self, uid: str, ids: Sequence[str], job_id: str) -> None:
        """Requeue the failed images and replacements among one transaction's `ids`. A URL is fetched again."""

        def requeue_images() -> None:
            failed_images = [
                old_image
                for old_image in self.find_by_ids(uid, ids).values()
                if old_image.status == "failed" or old_image.failed_replacement
            ]
            images = [
                _requeue_failure(image).copy_with(jobs=[*image.jobs, job_id], updated_at=get_current_time())
                for image in failed_images
            ]
            if images:
                self._table.bulk_write([self._build_update(image, requeue=True) for image in images])
                self._collections.update_ready_count(uid, failed_images, images)
                self._jobs.add_items(job_id, uid, images)

        self._collections.run_batch_write(uid, requeue_images)

    def delete_images(self, uid: str, ids: Sequence[str]) -> int:
        """Delete the existing images among one transaction's `ids`, and return their count."""

        def delete_existing() -> int:
            if images := list(self.find_by_ids(uid, ids).values()):
                self.delete_records(uid, images)
            return len(images)

        return self._collections.run_write(uid, delete_existing)

    def delete_records(self, uid: str, images: Sequence[ImageRecord]) -> None:
        """Delete `images`, within the transaction that read them."""
        self._table.delete_many({"_id": {"$in": [image.key for image in images]}})
        if searchable_images := [image for image in images if image.live]:
            self._entries.write_tombstones(self._collections.increment_revision(uid), searchable_images)
        self._collections.update_ready_count(uid, images, [])
        self._deletion_queue.enqueue_tokens({token for image in images for token in image.tokens})
        self._jobs.report_results(
            [image.copy_with(status="failed", error="The image was deleted before it was ready.") for image in images]
        )


def _requeue_failure(image: ImageRecord) -> ImageRecord:
    """Return `image` with its failed upload or failed replacement queued again."""
    failure = image.failed_replacement or image
    return image.queue_upload(_reset_download(failure.upload), failure.provenance)


def _reset_download(upload: Upload) -> Upload:
    """Return `upload` without its hash and size if it has a URL, so that it is fetched again."""
    return upload.copy_with(sha256=None, bytes=None) if upload.url else upload
