"""Reads a collection's searchable images and their vectors, one page at a time."""

import base64
import json
from collections.abc import Mapping, Sequence

from lookalike.descriptors.registry import create_descriptor
from lookalike.domain.file_fields import SHA256
from lookalike.domain.filters import AllOf, Exists, Filter
from lookalike.domain.records import CollectionRecord, Generation, ImageRecord
from lookalike.encoders.base import NoEncoders
from lookalike.errors import ConflictError, InvalidError
from lookalike.methods import list_methods
from lookalike.models import ExportedDescriptor, ExportedImage, ExportPage, FileFields
from lookalike.storage.catalog import Catalog

_IS_SEARCHABLE = Exists(SHA256)


def read_export_page(
    catalog: Catalog, uid: str, descriptor_names: Sequence[str] | None, filter_tree: Filter, cursor: str, limit: int
) -> ExportPage:
    """Return up to `limit` images after `cursor`, in id order, from one snapshot of the catalog.

    `descriptor_names` is None for all that have vectors. A cursor is `uid.generation|id`, so that the pages of one
    export cannot come from different generations: ConflictError is raised instead.
    """

    def read_page() -> ExportPage:
        collection = catalog.collections.get_by_uid(uid)
        last_id = _parse_cursor(cursor, collection) if cursor else ""
        descriptors = _select_descriptors(collection.active, descriptor_names)
        images = catalog.images.list_images(uid, limit + 1, last_id, filter_tree=AllOf((_IS_SEARCHABLE, filter_tree)))
        return ExportPage(
            generation=collection.active.number,
            descriptors=descriptors,
            images=[_export_image(catalog, image, collection.active, descriptors) for image in images[:limit]],
            next=f"{_get_cursor_prefix(collection)}|{images[limit - 1].id}" if len(images) > limit else None,
        )

    return catalog.database.read_snapshot(read_page)


def _get_cursor_prefix(collection: CollectionRecord) -> str:
    return f"{collection.uid}.{collection.active.number}"


def _parse_cursor(cursor: str, collection: CollectionRecord) -> str:
    """Return the image id in `cursor`, which must belong to the active generation of `collection`."""
    prefix, separator, image_id = cursor.partition("|")
    if not separator:
        raise InvalidError("`after` must be the `next` of the previous page of the export.")
    if prefix != _get_cursor_prefix(collection):
        raise ConflictError(
            f"The collection {collection.name!r} was reindexed or replaced during the export, so further vectors would "
            "not be comparable with those already read. Start the export again."
        )
    return image_id


def _select_descriptors(generation: Generation, names: Sequence[str] | None) -> dict[str, ExportedDescriptor]:
    """Describe the descriptors `names` of `generation`. Only those that are search methods have a vector."""
    available_names = [name for name in generation.descriptors if name in list_methods()]
    for name in names or ():
        if name not in available_names:
            raise InvalidError(f"The collection has no vectors of {name!r}. It has {', '.join(available_names)}.")
    return {
        name: ExportedDescriptor(
            parameters=parameters, model=create_descriptor(name, parameters, NoEncoders()).model_id
        )
        for name, parameters in generation.descriptors.items()
        if name in (available_names if names is None else names)
    }


def _export_image(
    catalog: Catalog, image: ImageRecord, generation: Generation, descriptors: Mapping[str, ExportedDescriptor]
) -> ExportedImage:
    """Return the searchable `image` with the vectors of its first frame.

    Entries are read one at a time, because the region vectors of one can take megabytes. The stored float16 is widened,
    because inner products overflow it.
    """
    entry = catalog.entries.find_entry(image, generation.number) if descriptors else None
    features = entry.features if entry else {}
    return ExportedImage(
        id=image.id,
        added_at=image.added_at,
        file=FileFields(**(image.live or image.upload).get_file_attributes()),
        metadata=json.loads(image.metadata),
        vectors={
            name: base64.b64encode(features[name].global_vector.astype("<f4").tobytes()).decode()
            for name in descriptors
        },
    )
