"""Routes for the directories and S3 prefixes that a collection follows."""

from lookalike.domain.limits import check_count
from lookalike.domain.records import CollectionRecord
from lookalike.domain.sources import SourceRecord
from lookalike.models import (
    CollectionName,
    Job,
    Key,
    Request,
    ScanOptions,
    Source,
    SourceOptions,
    SourcePage,
    SourceQuery,
    parse_model,
)
from lookalike_gateway.auth import check_access
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.routing import COLLECTION_PATH, Routes

SOURCE_PATH = f"{COLLECTION_PATH}/sources/{{source}}"

routes = Routes("Sources")


class SourcePathParameters(Request):
    """The path parameters of `put_source`."""

    source: CollectionName


def _format_source(gateway: GatewayContext, source: SourceRecord) -> Source:
    running_scan = gateway.catalog.sources.find_latest_job(source, "running")
    return Source(
        **source.model_dump(include={"name", "path", "url", "id_prefix", "interval_s", "prune"}),
        next_scan_at=None if running_scan else source.next_scan_at,
        running_scan=running_scan,
        last_scan=gateway.catalog.sources.find_latest_job(source, "finished"),
    )


@routes("PUT", SOURCE_PATH, "admin")
def put_source(
    gateway: GatewayContext, key: Key, collection: CollectionRecord, source: str, body: SourceOptions
) -> Source:
    """Create a source, or replace its options

    A scan starts, unless nothing changes. The key must not be confined to a collection, because a source can reveal
    every image under the paths that the operator allows.
    """
    check_access(key, None)
    subject = "The source's name (up to 100 letters, digits, dots, dashes and underscores)"
    parse_model(SourcePathParameters, {"source": source}, subject)
    return _format_source(gateway, gateway.sources.put_source(collection.uid, source, body))


@routes("GET", f"{COLLECTION_PATH}/sources", "read")
def list_sources(gateway: GatewayContext, collection: CollectionRecord, query: SourceQuery) -> SourcePage:
    """List sources in the order of their names"""
    check_count(query.limit, "`limit`", gateway.settings, "max_limit")
    records = gateway.catalog.sources.list_sources(collection.uid, query.after or "", query.limit + 1)
    page = [_format_source(gateway, record) for record in records[: query.limit]]
    return SourcePage(sources=page, next=page[-1].name if len(records) > query.limit else None)


@routes("GET", SOURCE_PATH, "read")
def get_source(gateway: GatewayContext, collection: CollectionRecord, source: str) -> Source:
    """Get a source, with its running scan and its last finished scan"""
    return _format_source(gateway, gateway.catalog.sources.get_source(collection.uid, source))


@routes("DELETE", SOURCE_PATH, "admin", status=204)
def delete_source(gateway: GatewayContext, collection: CollectionRecord, source: str) -> None:
    """Delete a source

    Its images stay in the collection, and are still read in place.
    """
    gateway.catalog.sources.delete_source(gateway.catalog.sources.get_source(collection.uid, source))


@routes("POST", f"{SOURCE_PATH}/scans", "write", status=202)
def scan_source(gateway: GatewayContext, collection: CollectionRecord, source: str, body: ScanOptions) -> Job:
    """Scan a source now

    The job sees every change that precedes this request, and finishes when the source's files are indexed.
    """
    return gateway.sources.request_scan(gateway.catalog.sources.get_source(collection.uid, source), body.confirm_prune)
