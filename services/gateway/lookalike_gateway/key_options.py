"""Validates the options of a new key, and enforces `filter`, `fields` and `allow_urls`."""

import json
import threading

from cachetools import LRUCache, cached

from lookalike.domain.file_fields import FILE_FIELDS
from lookalike.domain.filters import list_filter_fields, parse_filter
from lookalike.domain.records import CollectionRecord, ImageRecord, get_current_time
from lookalike.domain.visibility import create_unavailable_image_error, is_field_visible
from lookalike.errors import ForbiddenError, InvalidError
from lookalike.models import Key, NewKey, Query
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog


def resolve_key_options(request: NewKey, settings: Settings) -> NewKey:
    """Return `request` with the defaults of its role. Raise InvalidError for an option that cannot be enforced."""
    if request.expires_at and request.expires_at <= get_current_time():
        raise InvalidError(f"`expires_at` is {request.expires_at.isoformat()}, which is in the past.")
    if request.role != "search":
        if request.filter is not None or request.fields is not None or request.allow_urls is False:
            raise InvalidError(
                f"`filter`, `fields` and `allow_urls` can restrict only the role `search`, not `{request.role}`."
            )
        return request
    parse_filter(request.filter or {})
    for field in request.fields or ():
        if field.startswith("$") and field not in FILE_FIELDS:
            raise InvalidError(f"`fields` has `{field}`, but the file fields are `{'`, `'.join(FILE_FIELDS)}`.")
    requests_per_minute = request.requests_per_minute or settings.search_key_requests_per_minute
    return request.model_copy(
        update={"allow_urls": bool(request.allow_urls), "requests_per_minute": requests_per_minute}
    )


def check_query_permissions(key: Key, query: Query) -> None:
    """Raise ForbiddenError if `query`, whose filter is valid, uses a URL or a field that `key` may not use."""
    if query.url and not key.allow_urls:
        raise ForbiddenError("This key cannot search by `url`. Upload the file, or create a key with `allow_urls`.")
    if key.fields is None:
        return
    used_fields = {*list_filter_fields(query.filter or {}), *query.facets}
    for field in sorted(used_fields if query.group_by is None else used_fields | {query.group_by}):
        if not is_field_visible(field, key.fields):
            raise ForbiddenError(f"This key cannot use the field `{field}`, which is not among its `fields`.")


def get_visible_image(catalog: Catalog, key: Key, collection: CollectionRecord, image_id: str) -> ImageRecord:
    """Return the image `image_id`. Raise NotFoundError if it does not exist or is hidden from `key`."""
    if not key.is_restricted:
        return catalog.images.get_image(collection.uid, image_id)
    images = catalog.images.find_matching(collection.uid, [image_id], parse_filter(key.filter or {}))
    if not (images and images[0].live):
        raise create_unavailable_image_error(image_id)
    return images[0]


@cached(
    LRUCache(10_000),
    key=lambda _, key, collection: (key.id, collection.uid, collection.revision),
    condition=threading.Condition(),
)
def count_visible_images(catalog: Catalog, key: Key, collection: CollectionRecord) -> int:
    """Return the number of searchable images that pass the filter of `key`. Counted once for each revision."""
    return catalog.images.count_searchable(collection.uid, parse_filter(key.filter or {}))


def encode_key_filter(key: Key) -> str | None:
    """Return the `key_filter` of a `SearchTask` for `key`."""
    return json.dumps(key.filter or {}) if key.is_restricted else None
