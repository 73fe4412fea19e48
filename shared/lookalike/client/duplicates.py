"""Reads duplicate groups, and deletes their redundant images through the server's checked operation."""

from collections.abc import Iterator
from itertools import batched

from lookalike.client.connection import Connection
from lookalike.client.validation import build_path
from lookalike.errors import InvalidError
from lookalike.models import (
    Duplicate,
    DuplicateDeletion,
    DuplicateDeletionResult,
    DuplicateGroup,
    Duplicates,
    ImageVersion,
)

_DELETION_BATCH_SIZE = 100


def iterate_pages(connection: Connection, collection: str) -> Iterator[Duplicates]:
    """Yield each page of the duplicate groups of `collection`."""
    offset: int | None = 0
    while offset is not None:
        page = connection.request_model(
            Duplicates, "GET", build_path(collection, "duplicates"), params={"offset": offset}
        )
        yield page
        offset = page.next


def select_deletable(group: DuplicateGroup) -> list[Duplicate]:
    """Return the images of `group` whose relation to the kept image is `identical` or `same`."""
    return [image for image in group.images if image.relation in {"identical", "same"}]


def delete_group(
    connection: Connection, collection: str, group: DuplicateGroup, accept_conflicts: bool, dry_run: bool
) -> DuplicateDeletionResult:
    """Delete the redundant images of `group`, in one transaction for each `_DELETION_BATCH_SIZE` of them."""
    retained_image = (
        next((image for image in group.images if image.id == group.keep), None)
        if isinstance(group, DuplicateGroup)
        else None
    )
    if retained_image is None:
        raise InvalidError("`group` must be a DuplicateGroup whose `images` include its `keep`.")
    combined_result = DuplicateDeletionResult(
        keep=retained_image.id, deleted=[], metadata=retained_image.metadata, metadata_conflicts=[]
    )
    for images in batched(select_deletable(group), _DELETION_BATCH_SIZE, strict=False):
        request = DuplicateDeletion(
            keep=ImageVersion(id=retained_image.id, sha256=retained_image.sha256),
            images=[ImageVersion(id=image.id, sha256=image.sha256) for image in images],
            accepted_conflicts=group.metadata_conflicts if accept_conflicts else [],
            dry_run=dry_run,
        )
        path = build_path(collection, "duplicates", "deletions")
        result = connection.request_model(DuplicateDeletionResult, "POST", path, request, idempotent=dry_run)
        combined_result = DuplicateDeletionResult(
            keep=retained_image.id,
            deleted=combined_result.deleted + result.deleted,
            metadata=result.metadata,
            metadata_conflicts=combined_result.metadata_conflicts + result.metadata_conflicts,
        )
    return combined_result
