"""Routes for watches and their matches. A key that may not read a watch's reference collection does not see it."""

import json
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lookalike.domain.limits import check_count
from lookalike.domain.records import CollectionRecord, ImageRecord, make_frame_token
from lookalike.domain.watches import WatchRecord
from lookalike.errors import InvalidError, NotFoundError
from lookalike.ingestion.watches.definition import WatchService
from lookalike.ingestion.watches.review import ResolvedMatch, ReviewService
from lookalike.models import (
    CollectionName,
    Key,
    Verdict,
    Watch,
    WatchDefinition,
    WatchMatch,
    WatchMatchPage,
    WatchMatchQuery,
    WatchPage,
    WatchPageQuery,
)
from lookalike_gateway.auth import can_access, check_access
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.routing import COLLECTION_PATH, Routes

WATCH_PATH = f"{COLLECTION_PATH}/watches/{{watch}}"
MATCH_PATH = f"{WATCH_PATH}/matches/{{match_id}}"
NAME_ADAPTER = TypeAdapter(CollectionName)

routes = Routes("Watches")


@routes("PUT", WATCH_PATH, "write")
def put_watch(
    gateway: GatewayContext, key: Key, collection: CollectionRecord, watch: str, body: WatchDefinition
) -> Watch:
    """Create or change a watch

    It checks every image that the collection has or gets, in the background. Verdicts survive a change, unless the
    reference collection changes. Repeating a definition only retries the checks that failed.
    """
    if body.reference_collection:
        check_access(key, body.reference_collection)
    try:
        NAME_ADAPTER.validate_python(watch)
    except ValidationError:
        raise InvalidError(
            f"{watch[:120]!r} cannot name a watch. Use up to 100 of A-Z, a-z, 0-9, '.', '_' and '-', starting with a "
            "letter or a digit."
        ) from None
    uid = _create_service(gateway).put_watch(collection.uid, watch, body, can_replace_foreign=can_access(key, None))
    return _describe_watch(gateway, key, uid)


@routes("GET", f"{COLLECTION_PATH}/watches", "read")
def list_watches(gateway: GatewayContext, key: Key, collection: CollectionRecord, query: WatchPageQuery) -> WatchPage:
    """List the watches, by name"""
    check_count(query.limit, "`limit`", gateway.settings, "max_limit")
    items = gateway.catalog.watches.list_uids(
        collection.uid, query.after or "", query.limit + 1, include_foreign=can_access(key, None)
    )
    watches = []
    for uid, _ in items[: query.limit]:
        with suppress(NotFoundError):
            watches.append(_describe_watch(gateway, key, uid))
    return WatchPage(watches=watches, next=items[query.limit - 1][1] if len(items) > query.limit else None)


@routes("GET", WATCH_PATH, "read")
def get_watch(gateway: GatewayContext, key: Key, collection: CollectionRecord, watch: str) -> Watch:
    """Get a watch and its counts"""
    return _describe_watch(gateway, key, _get_record(gateway, key, collection, watch).uid)


@routes("DELETE", WATCH_PATH, "write", status=204)
def delete_watch(gateway: GatewayContext, key: Key, collection: CollectionRecord, watch: str) -> None:
    """Delete a watch, with its matches and labels

    The metadata that it has set stays.
    """
    gateway.catalog.watches.delete_watch(_get_record(gateway, key, collection, watch))


@routes("GET", f"{WATCH_PATH}/matches", "read")
def list_matches(
    gateway: GatewayContext, key: Key, collection: CollectionRecord, watch: str, query: WatchMatchQuery
) -> WatchMatchPage:
    """List a watch's matches, oldest first

    Soon after a large deletion, a page may be short although `next` is set.
    """
    check_count(query.limit, "`limit`", gateway.settings, "max_limit")
    matches, next_cursor = _create_review(gateway).list_matches(
        _get_record(gateway, key, collection, watch), query.status, query.after or "", query.limit
    )
    return WatchMatchPage(matches=[_format_match(gateway, match) for match in matches], next=next_cursor)


@routes("GET", MATCH_PATH, "read")
def get_match(gateway: GatewayContext, key: Key, collection: CollectionRecord, watch: str, match_id: str) -> WatchMatch:
    """Get a match"""
    record = _get_record(gateway, key, collection, watch)
    return _format_match(gateway, _create_review(gateway).get_match(record, match_id))


@routes("PATCH", MATCH_PATH, "write")
def review_match(
    gateway: GatewayContext, key: Key, collection: CollectionRecord, watch: str, match_id: str, body: Verdict
) -> WatchMatch:
    """Confirm or reject a match

    A rejection undoes `set_metadata`. In a concept watch, the verdict is also a label, and retrains the concept.
    """
    record = _get_record(gateway, key, collection, watch)
    return _format_match(gateway, _create_review(gateway).record_verdict(record, match_id, body.status))


def _create_service(gateway: GatewayContext) -> WatchService:
    return WatchService(gateway.settings, gateway.catalog)


def _create_review(gateway: GatewayContext) -> ReviewService:
    return ReviewService(gateway.settings, gateway.catalog)


def _get_record(gateway: GatewayContext, key: Key, collection: CollectionRecord, name: str) -> WatchRecord:
    """Return the watch `name`. Raise the same NotFoundError if it does not exist and if `key` may not read it."""
    watch = gateway.catalog.watches.find_by_name(collection.uid, name)
    if watch is None or (watch.has_foreign_reference and not can_access(key, None)):
        raise NotFoundError(f"The collection has no watch {name!r}. List the watches to find its name.")
    return watch


def _describe_watch(gateway: GatewayContext, key: Key, uid: str) -> Watch:
    """Return the watch `uid`. Rights are checked again, because its definition may have changed since it was read."""
    watch = _create_service(gateway).describe_watch(uid)
    if not can_access(key, watch.reference_collection or watch.collection):
        raise NotFoundError("The watch has just been deleted or changed.")
    return watch


def _format_match(gateway: GatewayContext, resolved_match: ResolvedMatch) -> WatchMatch:
    match, image, reference, metadata_error = resolved_match

    def describe_image(record: ImageRecord | None, prefix: str) -> dict[str, Any]:
        if record is None or record.live is None:
            return {}
        token = make_frame_token(record.live.token, match.details[f"{prefix}frame"])
        return {
            f"{prefix}metadata": json.loads(record.metadata),
            f"{prefix}thumbnail": gateway.url_signer.sign_token(token),
        }

    return WatchMatch(
        id=match.id,
        metadata_error=metadata_error,
        **match.model_dump(include={"image_id", "reference_id", "status", "created_at"}),
        **match.details,
        **describe_image(image, ""),
        **describe_image(reference, "reference_"),
    )
