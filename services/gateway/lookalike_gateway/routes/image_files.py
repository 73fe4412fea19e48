"""Routes that serve thumbnails, original files and the previews of query files."""

from dataclasses import replace
from io import BytesIO
from pathlib import PurePosixPath

from flask import Response, g, send_file

from lookalike.domain.records import CollectionRecord, ImageRecord, get_owner_key, get_thumbnail_name, parse_frame_token
from lookalike.errors import InvalidError, NotFoundError, UnreadableError
from lookalike.imaging.decoding.decoder import get_media_type
from lookalike.models import Key, Query, ThumbnailQuery
from lookalike.storage.files.originals import read_original
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.key_options import get_visible_image
from lookalike_gateway.routing import BINARY_SCHEMA, COLLECTION_PATH, Routes
from lookalike_gateway.search_dispatch import create_search_task, dispatch_search

PREVIEW_FORM_SCHEMA = {"type": "object", "properties": {"file": BINARY_SCHEMA}, "required": ["file"]}

routes = Routes("Image files")


def _create_thumbnail_response(
    gateway: GatewayContext, collection: CollectionRecord, image: ImageRecord, frame: int
) -> Response:
    """Return the thumbnail of `frame` of the live upload of `image`, or raise NotFoundError.

    Its headers give the number and the full size of the frame that it shows, to which a box refers.
    """
    if image.live is None:
        raise NotFoundError(f"The image {image.id!r} has no thumbnail, because its status is `{image.status}`.")
    if frame >= (frame_count := image.live.frame_count or 1):
        raise NotFoundError(f"The image {image.id!r} has no frame {frame}. Its frames are 0 to {frame_count - 1}.")
    if frame:
        frame = gateway.catalog.frames.find_preceding_frame(image.live.token, collection.active.number, frame)
    stored_frame = gateway.catalog.frames.find_frame(image.live, collection.active.number, frame) if frame else None
    size = stored_frame or image.live
    headers = {"X-Image-Frame": str(frame), "X-Image-Width": str(size.width), "X-Image-Height": str(size.height)}
    try:
        data = gateway.files.read(get_thumbnail_name(image.live.token, frame))
    except FileNotFoundError:
        raise NotFoundError("The thumbnail is missing from the file store. Reindex to regenerate it.") from None
    return Response(data, mimetype="image/jpeg", headers=headers)


@routes("GET", f"{COLLECTION_PATH}/thumbnails/{{image_id}}", "search", response_content={"image/jpeg": BINARY_SCHEMA})
def get_thumbnail(
    gateway: GatewayContext, key: Key, collection: CollectionRecord, image_id: str, query: ThumbnailQuery
) -> Response:
    """Get an upright, opaque sRGB thumbnail

    For an animation frame that is not indexed, this is the thumbnail of the last indexed frame before it. The headers
    `X-Image-Frame`, `X-Image-Width` and `X-Image-Height` give the number and the full size of the frame shown.
    """
    image = get_visible_image(gateway.catalog, key, collection, image_id)
    return _create_thumbnail_response(gateway, collection, image, query.frame)


@routes("GET", "/t/{link}", None, response_content={"image/jpeg": BINARY_SCHEMA})
def get_linked_thumbnail(gateway: GatewayContext, link: str) -> Response:
    """Get a thumbnail by the signed URL of an image or a search result"""
    token, frame = parse_frame_token(gateway.url_signer.verify_signed_path(link))
    images = [image for image in gateway.catalog.images.find_by_keys([get_owner_key(token)]) if token in image.tokens]
    if not (images and (collection := gateway.catalog.collections.find_by_uid(images[0].collection))):
        raise NotFoundError("The image has been deleted or replaced.")
    response = _create_thumbnail_response(gateway, collection, images[0], frame)
    response.headers["Cache-Control"] = f"private, max-age={gateway.settings.thumbnail_link_s}, immutable"
    return response


@routes("GET", f"{COLLECTION_PATH}/files/{{image_id}}", "read", response_content={"*/*": BINARY_SCHEMA})
def get_file(gateway: GatewayContext, collection: CollectionRecord, image_id: str) -> Response:
    """Get the original file

    This is the searchable version if there is one, and otherwise the latest upload.
    """
    image = gateway.catalog.images.get_image(collection.uid, image_id)
    upload = image.live or image.upload
    # A path or a URL can refer to any file, so it is served only after it has been decoded as an image.
    if image.live is None and (upload.url or upload.path):
        raise NotFoundError(f"The image {image_id!r} has no file, because its status is `{image.status}`.")
    data = read_original(upload, gateway.files, gateway.settings)
    try:
        media_type = get_media_type(data)
    except UnreadableError:
        raise NotFoundError(f"The file of the image {image_id!r} is no longer a valid image.") from None
    return send_file(
        BytesIO(data), media_type, as_attachment=True, download_name=PurePosixPath(image_id).name or "image"
    )


@routes(
    "POST",
    f"{COLLECTION_PATH}/previews",
    "search",
    request_content={"multipart/form-data": PREVIEW_FORM_SCHEMA},
    response_content={"image/jpeg": BINARY_SCHEMA},
)
def create_preview(gateway: GatewayContext, key: Key, collection: CollectionRecord, query: ThumbnailQuery) -> Response:
    """Render a file as an upright JPEG of up to 1,600 pixels

    Nothing is stored. The headers `X-Image-Width` and `X-Image-Height` give the full size, to which a search's `box`
    refers, and `X-Image-Frame-Count` gives the number of pages or frames.
    """
    with gateway.body_reader.read_form("max_file_mb") as (fields, parts):
        if fields or len(parts) != 1:
            raise InvalidError("A preview takes a multipart form with one `file`, with a filename, and no other field.")
        file = parts[0].read()
    # As a search task, it is subject to the limits of a search, and is decoded outside the gateway.
    task = create_search_task(gateway, key, collection, Query(frame=query.frame, limit=1), g.request_id, has_file=True)
    preview = dispatch_search(gateway, replace(task, is_preview=True), file).preview
    assert preview
    headers = {
        "X-Image-Width": str(preview.width),
        "X-Image-Height": str(preview.height),
        "X-Image-Frame-Count": str(preview.frame_count),
    }
    return Response(preview.jpeg, mimetype="image/jpeg", headers=headers)
