"""Routes for finding, listing and deleting duplicates within a collection."""

import json
from collections.abc import Mapping, Sequence
from typing import Literal

from lookalike.domain.limits import check_count
from lookalike.domain.records import CollectionRecord, ImageRecord
from lookalike.ingestion import deduplication
from lookalike.methods import check_descriptors
from lookalike.models import (
    Duplicate,
    DuplicateDeletion,
    DuplicateDeletionResult,
    DuplicateGroup,
    Duplicates,
    Job,
    Paging,
)
from lookalike.storage.repositories.duplicates import GroupMember
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.routing import COLLECTION_PATH, Routes

RELATIONS_WEAKEST_FIRST: tuple[Literal["partial", "same", "identical"], ...] = ("partial", "same", "identical")

routes = Routes("Duplicates")


@routes("POST", f"{COLLECTION_PATH}/duplicates", "write", status=202)
def find_duplicates(gateway: GatewayContext, collection: CollectionRecord) -> Job:
    """Start a search for duplicates in the entire collection

    Nothing is deleted. If a search is already running, its job is returned.
    """
    check_descriptors("copies", collection.active.descriptors)
    job = gateway.catalog.duplicates.start_run(collection)
    gateway.broker.notify_workers("duplicates")
    return job


@routes("GET", f"{COLLECTION_PATH}/duplicates", "read")
def get_duplicates(gateway: GatewayContext, collection: CollectionRecord, query: Paging) -> Duplicates:
    """Get the search's progress, and the groups that it found"""
    check_count(query.limit, "`limit`", gateway.settings, "max_limit")
    job = gateway.catalog.duplicates.find_latest_job(collection.uid)
    stored_groups = gateway.catalog.duplicates.list_groups(collection.uid, query.offset, query.limit + 1)
    page = stored_groups[: query.limit]
    images = gateway.catalog.images.find_by_ids(
        collection.uid, [member["id"] for members in page for member in members]
    )
    return Duplicates(
        job=job,
        groups=[group for members in page if (group := _format_group(gateway, members, images))],
        next=query.offset + query.limit if len(stored_groups) > query.limit else None,
        unchecked=gateway.catalog.duplicates.count_unchecked(collection.uid),
    )


@routes("POST", f"{COLLECTION_PATH}/duplicates/deletions", "write")
def delete_duplicates(
    gateway: GatewayContext, collection: CollectionRecord, body: DuplicateDeletion
) -> DuplicateDeletionResult:
    """Delete redundant images, and move their metadata to the kept image

    All are deleted or none. The response is 409 if an image has changed, if it is neither `identical` to the kept
    image nor the `same`, or if a metadata value would be lost that is not in `accepted_conflicts`.
    """
    check_count(len(body.images), "The length of `images`", gateway.settings, "max_batch")
    return deduplication.delete_duplicates(gateway.catalog, gateway.files, gateway.settings, collection.uid, body)


def _format_group(
    gateway: GatewayContext, members: Sequence[GroupMember], images: Mapping[str, ImageRecord]
) -> DuplicateGroup | None:
    """Return the current state of a stored group, or None if fewer than two of its `members` are unchanged."""
    if not (group := deduplication.resolve_group(members, images)):
        return None
    duplicates = [
        Duplicate(
            id=image.id,
            relation=relation,
            thumbnail=gateway.url_signer.sign_token(image.upload.token),
            metadata=json.loads(image.metadata),
            **image.upload.model_dump(include={"width", "height", "bytes", "sha256"}),
        )
        for image, relation in group
    ]
    retained_image = group[0][0]
    deletable_images = [image for image, relation in group if relation in deduplication.DELETABLE_RELATIONS]
    return DuplicateGroup(
        kind=next(kind for kind in RELATIONS_WEAKEST_FIRST if any(relation == kind for _, relation in group)),
        keep=retained_image.id,
        images=duplicates,
        metadata_conflicts=deduplication.combine_metadata(retained_image, deletable_images)[1],
    )
