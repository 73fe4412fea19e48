"""Routes that read, export, update and delete image records."""

import json

from pydantic import RootModel

from lookalike.domain.filters import Filter, parse_filter
from lookalike.domain.limits import check_count
from lookalike.domain.records import CollectionRecord, ImageRecord
from lookalike.domain.urls import strip_credentials
from lookalike.models import (
    BulkPatch,
    Deleted,
    Deletion,
    ExportPage,
    ExportQuery,
    FileFields,
    Image,
    ImagePage,
    ImageQuery,
    JsonObject,
    MetadataPatch,
    Patched,
    parse_model,
)
from lookalike.storage.exports import read_export_page
from lookalike.storage.image_order import ImageOrder
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.routing import COLLECTION_PATH, Routes

IMAGE_PATH = f"{COLLECTION_PATH}/images/{{image_id}}"

routes = Routes("Images")


def format_image(gateway: GatewayContext, image: ImageRecord) -> Image:
    """Return the API representation of `image`, with a signed thumbnail URL and without URL credentials."""
    return Image(
        **image.model_dump(include={"id", "status", "version", "origin", "updated_at", "added_at"}),
        **image.upload.model_dump(include={"width", "height", "bytes", "sha256", "path"}),
        frame_count=(image.upload.frame_count or 1) if image.status == "ready" else None,
        url=image.upload.url and strip_credentials(image.upload.url),
        error=image.error and strip_credentials(image.error),
        replacement_error=strip_credentials(image.failed_replacement.error) if image.failed_replacement else None,
        file=FileFields(**image.live.get_file_attributes()) if image.live else None,
        metadata=json.loads(image.metadata),
        thumbnail=gateway.url_signer.sign_token(image.live.token) if image.live else None,
    )


def _parse_filter_text(text: str | None) -> Filter:
    return parse_filter(parse_model(RootModel[JsonObject], text or "{}", "The filter").root)


@routes("GET", f"{COLLECTION_PATH}/images", "read")
def list_images(gateway: GatewayContext, collection: CollectionRecord, query: ImageQuery) -> ImagePage:
    """List images by id, capture time or time of arrival"""
    check_count(query.limit, "`limit`", gateway.settings, "max_limit")
    filter_tree, order = _parse_filter_text(query.filter), ImageOrder.from_sort(query.sort)
    records = gateway.catalog.images.list_images(
        collection.uid,
        query.limit + 1,
        query.after or "",
        query.status,
        filter_tree,
        replacement_failed=query.replacement_failed,
        order=order,
    )
    page = [format_image(gateway, image) for image in records[: query.limit]]
    return ImagePage(
        images=page, next=order.create_cursor(records[query.limit - 1]) if len(records) > query.limit else None
    )


@routes("GET", f"{COLLECTION_PATH}/export", "read")
def export_images(gateway: GatewayContext, collection: CollectionRecord, query: ExportQuery) -> ExportPage:
    """List the searchable images with their vectors

    If a reindex finishes between two pages, the next page gets 409, so that vectors of two generations are never mixed.
    """
    check_count(query.limit, "`limit`", gateway.settings, "max_limit")
    names = None if query.descriptors is None else query.descriptors.replace(",", " ").split()
    filter_tree = _parse_filter_text(query.filter)
    return read_export_page(gateway.catalog, collection.uid, names, filter_tree, query.after or "", query.limit)


@routes("GET", IMAGE_PATH, "read")
def get_image(gateway: GatewayContext, collection: CollectionRecord, image_id: str) -> Image:
    """Get an image's status and metadata"""
    return format_image(gateway, gateway.catalog.images.get_image(collection.uid, image_id))


@routes("PATCH", IMAGE_PATH, "write")
def patch_image(gateway: GatewayContext, collection: CollectionRecord, image_id: str, body: MetadataPatch) -> Image:
    """Change an image's metadata

    Features are not extracted again. The change applies to the next search.
    """
    return format_image(
        gateway, gateway.submissions.patch_metadata(collection.uid, image_id, body.metadata, body.origin)
    )


@routes("POST", f"{COLLECTION_PATH}/patches", "write")
def patch_images(gateway: GatewayContext, collection: CollectionRecord, body: BulkPatch) -> Patched:
    """Change the metadata of images by their ids, or by a filter

    Idempotent. An image whose metadata would exceed a limit stays unchanged, and is listed in `errors`.
    """
    return gateway.bulk.patch_images(collection, body)


@routes("DELETE", IMAGE_PATH, "write", status=204)
def delete_image(gateway: GatewayContext, collection: CollectionRecord, image_id: str) -> None:
    """Delete an image

    Idempotent. After the response, no search returns the image.
    """
    gateway.catalog.images.delete_images(collection.uid, [image_id])


@routes("DELETE", f"{COLLECTION_PATH}/failed-replacements/{{image_id}}", "write", status=204)
def dismiss_failed_replacement(gateway: GatewayContext, collection: CollectionRecord, image_id: str) -> None:
    """Discard an image's failed replacement

    Idempotent. The image itself is unchanged.
    """
    gateway.catalog.images.dismiss_failed_replacement(collection.uid, image_id)


@routes("POST", f"{COLLECTION_PATH}/deletions", "write")
def delete_images(gateway: GatewayContext, collection: CollectionRecord, body: Deletion) -> Deleted:
    """Delete images by their ids, or by a filter"""
    return Deleted(deleted=gateway.bulk.delete_images(collection, body))
