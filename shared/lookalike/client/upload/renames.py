"""Detection of renamed files by their content, and the requests that rename their images."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import PurePosixPath

from lookalike.client.connection import Connection
from lookalike.client.upload.change_detection import PreparedUpload, has_same_content, prepare_upload
from lookalike.client.upload.inventory import Inventory
from lookalike.client.upload.listings import FileProbe
from lookalike.client.upload.lookup import ImageLookup
from lookalike.client.upload.options import AddOptions
from lookalike.client.upload.origins import derive_origin, is_named_after_file
from lookalike.client.validation import build_path
from lookalike.domain.sync_models import AffectedImages, Rename, Renames, SyncedImage
from lookalike.errors import LookalikeError
from lookalike.models import Reference

_BATCH_SIZE = 32
"""The server copies the file of each image."""


@dataclass(frozen=True, slots=True)
class _Target:
    """A file whose id does not hold its content yet."""

    upload: PreparedUpload
    stored_image: SyncedImage | None


def apply_renames(
    connection: Connection, collection: str, inventory: Inventory, lookup: ImageLookup, options: AddOptions
) -> dict[str, str]:
    """Rename the images of `inventory` whose files were renamed, and return their new ids by previous id.

    Updates `inventory` and `lookup` to match. A dry run updates only those.
    """
    new_ids = {}
    for batch in batched(list(_find_renames(inventory, lookup, options)), _BATCH_SIZE, strict=False):
        renamed_ids = {rename.id for rename in batch}
        if not options.dry_run:
            request, path = (
                Renames(owner=inventory.owner, images=list(batch)),
                build_path(collection, "sync", "renames"),
            )
            renamed_ids = set(connection.request_model(AffectedImages, "POST", path, request).ids)
            lookup.clear_pages()
        for rename in batch:
            # An image whose rename was skipped has been modified, so it is not pruned either.
            inventory.unlisted_images.pop(rename.id, None)
            if rename.id in renamed_ids:
                new_ids[rename.id] = rename.new_id
            if options.dry_run:
                changes = {"id": rename.new_id, **rename.model_dump(include={"origin", "version", "path"})}
                lookup.known_images[rename.new_id] = inventory.images[rename.id].model_copy(update=changes)
                lookup.known_images[rename.id] = None
            else:
                lookup.known_images.pop(rename.id, None)
    return new_ids


def _find_renames(inventory: Inventory, lookup: ImageLookup, options: AddOptions) -> Iterator[Rename]:
    """Yield the renames of `inventory`, in an order in which each `new_id` is free.

    Each chain starts at an image whose file is gone, and ends at a new id. Renumbering 1.jpg and 2.jpg to 2.jpg and
    3.jpg is one chain. A copy of a file that still exists is never a rename.
    """
    probe = FileProbe()
    moved_images = [
        image
        for image in inventory.unlisted_images.values()
        if _is_renamable(image) and inventory.probe_file(probe, image)[0] in {"absent", "empty_directory"}
    ]
    if not moved_images:
        return
    targets = _TargetIndex(inventory, lookup, options)
    # Among identical files, those that retain their name are matched first.
    matches = {image.id: targets.pop_target(image, requires_same_name=True) for image in moved_images}
    for moved_image in moved_images:
        chain: list[Rename] = []
        image, target = moved_image, matches[moved_image.id] or targets.pop_target(moved_image)
        while target:
            details = target.upload.details
            try:
                origin = derive_origin(inventory.items[details.id], None, options.origin_name)
            except LookalikeError:
                break
            path = details.path if isinstance(details, Reference) else None
            chain.append(
                Rename(
                    id=image.id,
                    updated_at=image.updated_at,
                    new_id=details.id,
                    origin=origin,
                    version=details.version,
                    path=path,
                )
            )
            if target.stored_image is None:
                yield from reversed(chain)
                break
            image, target = target.stored_image, targets.pop_target(target.stored_image)


def _is_renamable(image: SyncedImage) -> bool:
    """Return whether `image` has a known hash and an id that derives from a file name."""
    return image.status != "failed" and bool(image.sha256) and (image.origin or "").startswith("file:")


class _TargetIndex:
    """The new and changed files of an inventory. A file is hashed only if an image of its size is sought."""

    def __init__(self, inventory: Inventory, lookup: ImageLookup, options: AddOptions) -> None:
        self._targets_by_size: dict[int | None, list[_Target]] = defaultdict(list)
        self._targets_by_hash: dict[str | None, dict[str, list[_Target]]] = defaultdict(dict)
        for id in sorted(inventory.items, reverse=True):
            if is_named_after_file(item := inventory.items[id]):
                try:
                    upload = prepare_upload(id, item, None, options.in_place)
                except LookalikeError:
                    continue  # The upload reports it.
                self._targets_by_size[upload.size].append(_Target(upload, inventory.images.get(id)))
        self._lookup = lookup

    def pop_target(self, image: SyncedImage, *, requires_same_name: bool = False) -> _Target | None:
        """Remove and return a file with the content of `image`, or None if there is none."""
        for target in reversed(self._targets_by_size.pop(image.bytes, [])):
            self._add_target(target)
        if not (targets_by_name := self._targets_by_hash.get(image.sha256)):
            return None
        name = PurePosixPath(image.id).name if requires_same_name else next(reversed(targets_by_name))
        if name not in targets_by_name:
            return None
        target = targets_by_name[name].pop()
        if not targets_by_name[name]:
            del targets_by_name[name]
        return target

    def _add_target(self, target: _Target) -> None:
        """Index `target` by its hash and name, unless it is unchanged, unreadable, or its id is another owner's."""
        id, stored_image = target.upload.details.id, target.stored_image
        if not (_is_renamable(stored_image) if stored_image else self._lookup.find_image(id) is None):
            return
        with suppress(LookalikeError):
            if not (stored_image and has_same_content(stored_image, target.upload)):
                self._targets_by_hash[target.upload.sha256].setdefault(PurePosixPath(id).name, []).append(target)
