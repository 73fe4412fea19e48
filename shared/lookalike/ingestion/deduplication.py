"""Resolves stored duplicate groups against the current images, and deletes redundant images."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from lookalike.domain.metadata import encode_metadata, merge_metadata
from lookalike.domain.records import ImageRecord
from lookalike.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError, TooLargeError
from lookalike.models import DuplicateDeletion, DuplicateDeletionResult, ImageVersion, JsonObject, MetadataConflict
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.base import FileStore
from lookalike.storage.files.originals import open_original
from lookalike.storage.repositories.duplicates import GroupMember, Relation

DELETABLE_RELATIONS = ("identical", "same")


def resolve_group(
    members: Sequence[GroupMember], images: Mapping[str, ImageRecord]
) -> list[tuple[ImageRecord, Relation]]:
    """Return the unchanged `members` with their current relations, the image to keep first.

    If the stored image to keep has changed, the closest remaining member replaces it. A `same` verdict holds only
    between the two hashes that were compared.
    """
    unchanged_members = [
        (member, image)
        for member in members
        if (image := images.get(member["id"]))
        and image.status == "ready"
        and image.upload.token == member["token"]
        and member.get("sha256") in {None, image.upload.sha256}
    ]
    if len(unchanged_members) < 2:
        return []
    unchanged_members.sort(key=lambda pair: ("keep", *DELETABLE_RELATIONS, "partial").index(pair[0]["relation"]))
    retained_image = unchanged_members[0][1]

    def get_relation(member: GroupMember, image: ImageRecord) -> Relation:
        if member["relation"] != "partial" and image.upload.sha256 == retained_image.upload.sha256:
            return "identical"
        return (
            "same"
            if member["relation"] == "same" and members[0].get("sha256") == retained_image.upload.sha256
            else "partial"
        )

    return [
        (retained_image, "keep"),
        *((image, get_relation(member, image)) for member, image in unchanged_members[1:]),
    ]


def combine_metadata(
    retained_image: ImageRecord, images: Sequence[ImageRecord]
) -> tuple[JsonObject, list[MetadataConflict]]:
    """Return the metadata of `retained_image` merged with that of `images`, and the values that would be lost."""
    metadata, conflicts = json.loads(retained_image.metadata), []
    for image in images:
        metadata, lost_values = merge_metadata(metadata, json.loads(image.metadata))
        conflicts += [
            MetadataConflict(id=image.id, field=field, value=value, kept_value=kept_value)
            for field, value, kept_value in lost_values
        ]
    return metadata, conflicts


def delete_duplicates(
    catalog: Catalog, files: FileStore, settings: Settings, uid: str, request: DuplicateDeletion
) -> DuplicateDeletionResult:
    """Delete `request.images` and move their metadata to `request.keep`, in one transaction.

    Raises ConflictError, and changes nothing, if an image has changed, an image is not redundant, the kept image's
    file is unreadable, or a metadata conflict has not been accepted.
    """
    versions = [request.keep, *request.images]
    ids = [version.id for version in versions]
    if len(set(ids)) < len(ids):
        raise InvalidError("`images` repeats an id, or contains the id of `keep`.")
    verified_image = _get_expected_image(catalog.images.find_by_ids(uid, ids[:1]), request.keep)
    _verify_original(verified_image, files, settings)

    def delete_images() -> DuplicateDeletionResult:
        stored_images = catalog.images.find_by_ids(uid, ids)
        retained_image, *images = (_get_expected_image(stored_images, version) for version in versions)
        if retained_image.upload.token != verified_image.upload.token:
            raise ConflictError(f"The image {retained_image.id!r} has just been replaced. Nothing was deleted.")
        redundant_hashes = {request.keep.sha256, *catalog.duplicates.find_redundant_hashes(uid, request.keep.sha256)}
        if distinct_ids := [image.id for image in request.images if image.sha256 not in redundant_hashes]:
            raise ConflictError(
                f"The image {distinct_ids[0]!r} is not known to be `identical` to {retained_image.id!r} or the `same`. "
                "Nothing was deleted. Search for duplicates again."
            )
        metadata, conflicts = combine_metadata(retained_image, images)
        metadata_json = encode_metadata(metadata, settings)
        if not request.dry_run:
            _check_accepted(conflicts, request.accepted_conflicts)
            # Deleting increments the collection's revision, so two requests cannot delete each other's kept image.
            catalog.images.delete_records(uid, images)
            catalog.images.update_record(retained_image, metadata=metadata_json)
        return DuplicateDeletionResult(
            keep=retained_image.id, deleted=ids[1:], metadata=metadata, metadata_conflicts=conflicts
        )

    return catalog.collections.run_batch_write(uid, delete_images)


def _get_expected_image(images: Mapping[str, ImageRecord], version: ImageVersion) -> ImageRecord:
    """Return the image `version.id`. Raises ConflictError unless it is `ready` and has `version.sha256`."""
    image = images.get(version.id)
    if image is None or image.status != "ready" or image.upload.sha256 != version.sha256:
        raise ConflictError(
            f"The image {version.id!r} has been {'replaced' if image else 'deleted'} since its group was read. "
            "Nothing was deleted. Read the groups again."
        )
    return image


def _verify_original(image: ImageRecord, files: FileStore, settings: Settings) -> None:
    """Raise ConflictError unless the file of `image` exists and has its recorded hash. A path may have changed."""
    try:
        with open_original(image.upload, files, settings) as file:
            sha256 = hashlib.sha256(file.read()).hexdigest()
    except (NotFoundError, ForbiddenError, TooLargeError) as error:
        raise ConflictError(
            f"Nothing was deleted, because the kept image {image.id!r} is unreadable. {error}"
        ) from error
    if sha256 != image.upload.sha256:
        raise ConflictError(f"Nothing was deleted, because the file of the kept image {image.id!r} has changed.")


def _check_accepted(conflicts: Sequence[MetadataConflict], accepted_conflicts: Sequence[MetadataConflict]) -> None:
    """Raise ConflictError if any of `conflicts` is not in `accepted_conflicts`."""
    accepted_keys = set(map(_canonicalize_conflict, accepted_conflicts))
    for conflict in conflicts:
        if _canonicalize_conflict(conflict) not in accepted_keys:
            raise ConflictError(
                f"Deleting {conflict.id!r} would lose its metadata field {conflict.field!r}, for which the kept image "
                "gets another value. Nothing was deleted. Change the metadata, or list it in `accepted_conflicts`."
            )


def _canonicalize_conflict(conflict: MetadataConflict) -> str:
    """Return JSON text that survives a round trip through JavaScript, where every number is a float."""
    return json.dumps(json.loads(conflict.model_dump_json(), parse_int=float), sort_keys=True)
