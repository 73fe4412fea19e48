"""Upload orchestration: skips unchanged images, resolves conflicts, and sends batches in parallel."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lookalike.client.connection import Connection
from lookalike.client.upload.archive_reader import ArchivedImage, ArchiveReader
from lookalike.client.upload.batches import BatchUploader, PreparedUpdate, ReportField, group_into_batches
from lookalike.client.upload.change_detection import (
    PreparedUpload,
    compare_metadata,
    has_same_content,
    is_up_to_date,
    prepare_upload,
)
from lookalike.client.upload.items import Item, ListedItem, ManifestRow, create_job_error
from lookalike.client.upload.listings import Listing
from lookalike.client.upload.lookup import ImageLookup
from lookalike.client.upload.options import AddOptions
from lookalike.client.upload.origins import EXPLICIT_ID_ORIGIN, derive_origin, derive_owner
from lookalike.client.upload.tracker import UploadTracker
from lookalike.domain.conflicts import derive_alternate_id
from lookalike.domain.sync_models import Adoption, ImageUpdate, SyncedImage
from lookalike.errors import LookalikeError
from lookalike.models import ConflictPolicy, Image, JobError, Reference

type ConflictResolver = Callable[[list[str]], ConflictPolicy]

_CONFLICT_MESSAGE = "This id holds a different image from another origin, so nothing was changed."


@dataclass(frozen=True)
class ItemUploader:
    """Sends the new and changed items of one `Client.add` call."""

    connection: Connection
    collection: str
    archive_reader: ArchiveReader
    tracker: UploadTracker
    lookup: ImageLookup
    options: AddOptions
    _owners: dict[Listing, str] = field(default_factory=dict, init=False)
    _conflict_ids: list[str] = field(default_factory=list, init=False)

    def upload_items(
        self, items: Mapping[str, Item | ArchivedImage], on_conflict: ConflictPolicy | ConflictResolver
    ) -> None:
        """Upload `items`, and resolve conflicts with `on_conflict`. A dry run does not call a resolver."""
        self._send_changes(items, "reject" if callable(on_conflict) else on_conflict)
        conflict_ids = [] if self.options.dry_run else sorted(self._conflict_ids)
        if conflict_ids and callable(on_conflict) and (policy := on_conflict(conflict_ids)) in {"replace", "keep_both"}:
            self._conflict_ids.clear()
            self.lookup.clear_pages()
            self._send_changes({id: items[id] for id in conflict_ids}, policy)
        for id in self._conflict_ids:
            self.tracker.record_result(JobError(id=id, error=_CONFLICT_MESSAGE, conflict=True))

    def _send_changes(self, items: Mapping[str, Item | ArchivedImage], policy: ConflictPolicy) -> None:
        """Send the changes for `items` on a thread pool, and record their results."""
        if (plan := self.tracker.report.plan) is not None:
            for change in self._iterate_changes(items, policy):
                self.tracker.record_planned_change(plan, change)
            return
        parallel = self.options.parallel
        batch_uploader = BatchUploader(self.connection, self.collection, threading.Event())
        executor = ThreadPoolExecutor(parallel)
        try:
            batches = group_into_batches(self._iterate_changes(items, policy))
            for outcomes in executor.map(batch_uploader.send_batch, batches, buffersize=parallel):
                for outcome in outcomes:
                    self.tracker.record_result(outcome)
                self.tracker.poll_jobs()
        finally:
            batch_uploader.cancel_event.set()
            executor.shutdown(cancel_futures=True)

    def _iterate_changes(
        self, items: Mapping[str, Item | ArchivedImage], policy: ConflictPolicy
    ) -> Iterator[PreparedUpload | PreparedUpdate]:
        """Yield the uploads and updates that `items` require. A per-item error is recorded in the tracker."""
        lookup, options = self.lookup, self.options
        for id, item, archive, image in self._read_items(items, lookup):
            try:
                upload = prepare_upload(id, item, options.metadata, options.in_place)
                # The origin costs a read, so it is skipped for an unchanged file that has no origin to update.
                has_final_origin = image and image.origin and image.owner is not None and not image.replacement_error
                is_skippable = has_final_origin and policy != "replace" and not options.force
                is_skipped = image and is_skippable and is_up_to_date(image, upload)
                origin = None if is_skipped else derive_origin(item, archive, options.origin_name)
            except LookalikeError as error:
                self.tracker.record_result(create_job_error(id, error))
                continue
            if origin and not (image and image.origin == origin):
                image = lookup.find_image(derive_alternate_id(id, origin)) or image
            try:
                yield from self._plan_change(item, upload, image, origin, policy)
            except LookalikeError as error:
                self.tracker.record_result(create_job_error(id, error))

    def _read_items(
        self, items: Mapping[str, Item | ArchivedImage], lookup: ImageLookup
    ) -> Iterator[tuple[str, Item, Path | None, SyncedImage | None]]:
        """Yield each id with its item, the archive that contains it, and the image that the id holds."""
        archives: dict[Path, dict[str, tuple[str, SyncedImage | None]]] = defaultdict(dict)
        for id in sorted(items):
            if isinstance(item := items[id], ArchivedImage):
                archives[item.archive][item.name] = id, lookup.find_image(id)
            else:
                yield id, item, None, lookup.find_image(id)
        for archive, members in archives.items():
            for name, data in self.archive_reader.read_members(archive, set(members)):
                id, image = members[name]
                if isinstance(data, bytes):
                    yield id, Item(data), archive, image
                else:
                    self.tracker.record_result(create_job_error(id, data))

    def _plan_change(
        self, item: Item, upload: PreparedUpload, image: SyncedImage | None, origin: str | None, policy: ConflictPolicy
    ) -> Iterator[PreparedUpload | PreparedUpdate]:
        """Yield the request, if any, that stores `upload`. The server checks again for a conflict, atomically."""
        id, force, owner = upload.details.id, self.options.force, self._get_owner(item)
        metadata_fields = self._build_metadata_fields(item, upload)
        fields = {"id": image.id if image else id, "origin": origin, "force": force, "owner": owner} | metadata_fields
        if image is None:
            yield upload.update_details(**fields, on_conflict=policy)
            return
        if not force and is_up_to_date(image, upload):
            update = ImageUpdate.model_construct(id=image.id, metadata=upload.details.metadata, owner=owner)
            yield from self._plan_update(upload, update.model_copy(update=metadata_fields), image, origin, policy)
            return
        if image.status == "failed" and image.origin not in {None, origin}:
            # The metadata of the failed image describes another file.
            fields |= {"on_conflict": policy, "merge_metadata": False}
        elif image.status == "failed" or image.origin == origin or policy == "replace":
            fields |= {"on_conflict": policy}
        elif _is_implicit_update(image, upload, origin):
            fields |= {"on_conflict": "replace", "owner": owner if image.origin else ""}
        elif policy == "reject":
            self._conflict_ids.append(id)
            return
        else:
            self.tracker.report.alternate_ids[id] = derive_alternate_id(image.id, origin or "")
            yield upload.update_details(**fields, on_conflict=policy)
            return
        if image.status != "failed":
            self.tracker.record_replacement(image)
        yield upload.update_details(**fields)

    def _plan_update(
        self,
        upload: PreparedUpload,
        update: ImageUpdate,
        image: SyncedImage,
        origin: str | None,
        policy: ConflictPolicy,
    ) -> Iterator[PreparedUpdate]:
        """Complete and yield `update`, if it is needed, for an `image` that already has the content of `upload`."""
        adoption = _plan_adoption(image, origin, update.owner or "", policy)
        has_new_metadata, has_new_base = compare_metadata(image, update)
        if not (has_new_metadata or has_new_base):
            update = ImageUpdate(id=image.id)
        update.adoption = adoption
        update.dismiss_failed_replacement = (
            bool(image.replacement_error) and upload.content is not None and image.origin in {None, origin}
        )
        is_ready = image.status == "ready"
        update.recheck = self.options.recheck and is_ready and upload.content is None and image.version is None
        if update.recheck:
            self.tracker.record_recheck(image)
        is_needed = update != ImageUpdate(id=image.id)
        is_only_renamed = is_ready and not has_new_metadata and image.id in self.tracker.renamed_ids
        if not (is_only_renamed or (is_ready and is_needed)):
            self.tracker.record_existing_image(image)
        if is_needed:
            report_field: ReportField = "updated" if has_new_metadata else "unchanged"
            yield PreparedUpdate(update, report_field if is_ready and not is_only_renamed else None)

    def _get_owner(self, item: Item) -> str:
        """Return the owner of `item`, which is empty unless it is from a directory or a manifest."""
        if not isinstance(item, ListedItem):
            return ""
        if item.listing not in self._owners:
            self._owners[item.listing] = derive_owner(item.listing, self.options.prefix, self.options.origin_name)
        return self._owners[item.listing]

    def _build_metadata_fields(self, item: Item, upload: PreparedUpload) -> dict[str, Any]:
        """Return the request fields that tell the server how to apply the metadata of `upload`."""
        if (metadata := upload.details.metadata) is None or self.options.replace_metadata:
            return {}
        empty_fields = sorted(item.metadata_fields - metadata.keys()) if isinstance(item, ManifestRow) else []
        return {"merge_metadata": True, "empty_fields": empty_fields}


def _plan_adoption(image: SyncedImage, origin: str | None, owner: str, policy: ConflictPolicy) -> Adoption | None:
    """Return the new origin and owner of an unchanged `image`, or None if it retains them.

    An image with no origin came from another user or program, so it gets no owner. One with the same origin and no
    recorded owner was added from this location before owners were recorded.
    """
    if origin is None or not (policy == "replace" or image.origin in {None, origin}):
        return None
    if image.origin is None and policy != "replace":
        owner = ""
    elif image.origin == origin and not (owner and (image.owner is None or policy == "replace")):
        return None
    is_adopted = (image.origin, image.owner) == (origin, owner)
    return None if is_adopted else Adoption(sha256=image.sha256, origin=origin, owner=owner)


def _is_implicit_update(image: Image, upload: PreparedUpload, origin: str | None) -> bool:
    """Return whether `upload` may replace `image` and inherit its metadata, although their origins differ.

    That holds for the same content. For an image with no origin, it also holds for an explicit id, as with `put`,
    and for the same in-place path.
    """
    has_same_path = isinstance(upload.details, Reference) and image.path and image.path == upload.details.path
    if image.origin is None and (origin == EXPLICIT_ID_ORIGIN or has_same_path):
        return True
    return has_same_content(image, upload)
