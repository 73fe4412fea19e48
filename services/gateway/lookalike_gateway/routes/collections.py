"""Routes for collections and their jobs."""

from collections.abc import Sequence

from lookalike.descriptors.registry import create_generation
from lookalike.domain.limits import check_count
from lookalike.domain.records import CollectionRecord
from lookalike.ingestion.collections import ensure_collection
from lookalike.methods import list_selectable_descriptors, list_supported_methods
from lookalike.models import (
    Collection,
    CollectionName,
    CollectionOptions,
    CollectionQuery,
    Collections,
    Counts,
    Job,
    Key,
    Request,
    parse_model,
)
from lookalike_gateway.auth import check_access
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.key_options import count_visible_images
from lookalike_gateway.routing import COLLECTION_PATH, Routes

routes = Routes("Collections")


class PathParameters(Request):
    """The path parameters of `create_collection`."""

    name: CollectionName


def format_collections(gateway: GatewayContext, key: Key, records: Sequence[CollectionRecord]) -> list[Collection]:
    """Return the API representation of each of `records`, with the counts that `key` may see."""
    catalog, uids = gateway.catalog, [record.uid for record in records]
    if key.filter:
        return [
            _format_collection(record, Counts(ready=count_visible_images(catalog, key, record)), 0)
            for record in records
        ]
    counts, failure_counts = (
        catalog.collections.count_images_by_uid(uids),
        catalog.images.count_failed_replacements(uids),
    )
    return [_format_collection(record, counts[record.uid], failure_counts[record.uid]) for record in records]


def _format_collection(collection: CollectionRecord, counts: Counts, failed_replacement_count: int) -> Collection:
    return Collection(
        name=collection.name,
        descriptors=list_selectable_descriptors(collection.active.descriptors),
        model=collection.active.text_model,
        methods=list_supported_methods(collection.active.descriptors),
        detail=collection.active.detail,
        generation=collection.active.number,
        reindexing=collection.building is not None,
        counts=counts,
        failed_replacements=failed_replacement_count,
    )


@routes("GET", "/v1/collections", "search")
def list_collections(gateway: GatewayContext, key: Key, query: CollectionQuery) -> Collections:
    """List the collections that the key can access, by name"""
    check_count(query.limit or 0, "`limit`", gateway.settings, "max_limit")
    records = gateway.catalog.collections.list_collections(
        query.limit and query.limit + 1, query.after or "", query.prefix or "", key.collection
    )
    page = records[: query.limit]
    return Collections(
        collections=format_collections(gateway, key, page), next=page[-1].name if len(records) > len(page) else None
    )


@routes("PUT", COLLECTION_PATH, "write")
def create_collection(gateway: GatewayContext, key: Key, name: str, body: CollectionOptions) -> Collection:
    """Create a collection

    Idempotent. Options that differ from those of an existing collection are rejected: reindex it instead.
    """
    subject = "The name (up to 100 letters, digits, dots, dashes and underscores)"
    parse_model(PathParameters, {"name": name}, subject)
    return get_collection(gateway, key, ensure_collection(gateway.catalog, name, body))


@routes("GET", COLLECTION_PATH, "search")
def get_collection(gateway: GatewayContext, key: Key, collection: CollectionRecord) -> Collection:
    """Get a collection's options and counts

    For a key with a `filter`, `ready` counts the searchable images that pass it, and the other counts are 0.
    """
    return format_collections(gateway, key, [collection])[0]


@routes("DELETE", COLLECTION_PATH, "admin", status=204)
def delete_collection(gateway: GatewayContext, collection: CollectionRecord) -> None:
    """Delete a collection with all its images

    The keys and webhooks that are confined to it are deleted too.
    """
    gateway.catalog.collections.delete_collection(collection)


@routes("POST", f"{COLLECTION_PATH}/reindex", "admin", status=202)
def reindex_collection(gateway: GatewayContext, collection: CollectionRecord, body: CollectionOptions) -> Job:
    """Extract the features of every image again

    Omitted options keep their values, and a collection with the default descriptors gains any new default.
    Searches use the current index until the new one is complete.
    If any image fails, the job ends with an `error` and the collection keeps its current index.
    """
    return gateway.reindexing.start_reindex(collection.uid, create_generation(body, collection))


@routes("GET", "/v1/jobs/{job_id}", "read")
def get_job(gateway: GatewayContext, key: Key, job_id: str) -> Job:
    """Get a job's counts and errors"""
    job = gateway.catalog.jobs.get_job(job_id)
    check_access(key, job.collection)
    return job
