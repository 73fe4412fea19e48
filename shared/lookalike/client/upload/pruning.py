"""Deletes the images that a directory or manifest added and no longer lists, unless its listing may be incomplete."""

from collections.abc import Sequence
from itertools import batched

from lookalike.client.connection import Connection
from lookalike.client.upload.batches import MAX_BATCH_RECORDS
from lookalike.client.upload.inventory import Inventory
from lookalike.client.upload.items import sanitize_text
from lookalike.client.upload.listings import FileProbe, read_stamp
from lookalike.client.upload.options import AddOptions
from lookalike.client.upload.tracker import Report
from lookalike.client.validation import build_path
from lookalike.domain.sync_models import AffectedImages, ListedImage, Pruning, SyncedImage


class _IncompleteListingError(Exception):
    """A listing may lack images that still exist. No confirmation overrides this."""


def prune_images(
    connection: Connection, collection: str, inventories: Sequence[Inventory], options: AddOptions, report: Report
) -> None:
    """Delete the unlisted images of all `inventories` or of none, and record the result in `report`."""
    refusal_reasons: list[str] = []
    try:
        deletions = {inventory.owner: _select_deletions(inventory, refusal_reasons) for inventory in inventories}
    except _IncompleteListingError as error:
        report.prune_refusal = sanitize_text(error)
        return
    deletion_count = sum(map(len, deletions.values()))
    if refusal_reasons and deletion_count > options.confirm_deletions:
        report.prune_refusal = sanitize_text(
            f"{refusal_reasons[0]} If that is intended, run again with --confirm-deletions {deletion_count} "
            f"(in Python, confirm_deletions={deletion_count})."
        )
        return
    for owner, images in deletions.items():
        for batch in batched(images, MAX_BATCH_RECORDS, strict=False):
            deleted_ids = {image.id for image in batch}
            if not options.dry_run:
                listed_images = [ListedImage(id=image.id, updated_at=image.updated_at) for image in batch]
                request, path = Pruning(owner=owner, images=listed_images), build_path(collection, "sync", "deletions")
                deleted_ids = set(connection.request_model(AffectedImages, "POST", path, request).ids)
            for image in batch:
                (report.deleted if image.id in deleted_ids else report.skipped_deletions).append(image.id)


def _select_deletions(inventory: Inventory, refusal_reasons: list[str]) -> list[SyncedImage]:
    """Return the images to delete, and append to `refusal_reasons` each reason why that needs a confirmation.

    The source is examined again, because it may have changed or been unmounted during the uploads.
    """
    for listing in inventory.listings:
        if listing.defects:
            raise _IncompleteListingError(listing.defects[0])
        if listing.stamp and read_stamp(listing.path) != listing.stamp:
            raise _IncompleteListingError(f"{listing.path} has changed since it was read. Run again.")
    images, listing = list(inventory.unlisted_images.values()), inventory.listings[0]
    if listing.kind == "directory":
        images, probe = [], FileProbe()
        for image in inventory.unlisted_images.values():
            state, path = inventory.probe_file(probe, image)
            if state == "unreadable":
                raise _IncompleteListingError(f"The directory {path} cannot be listed.")
            if state == "empty_directory":
                refusal_reasons.append(f"The directory {path} is empty, like a mount point with nothing mounted.")
            if state != "present":
                images.append(image)
    if images and not inventory.items:
        refusal_reasons.append(f"{listing.path} has no images.")
    if 2 * len(images) > len(inventory.images):
        refusal_reasons.append(
            f"{listing.path} lacks {len(images):,} of the {len(inventory.images):,} images that it added."
        )
    return images
