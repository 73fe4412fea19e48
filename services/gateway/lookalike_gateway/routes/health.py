"""Routes for health probes, status and Prometheus metrics."""

from importlib.metadata import version

from flask import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from lookalike.domain.limits import check_count
from lookalike.errors import UnavailableError
from lookalike.models import Key, Status, StatusQuery
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.monitoring import MetricsCollector, can_search, list_backlogs, list_workers
from lookalike_gateway.routes.collections import format_collections
from lookalike_gateway.routing import Routes

TEXT_CONTENT = {"text/plain": {"type": "string"}}

routes = Routes("Health")


@routes("GET", "/healthz", None, response_content=TEXT_CONTENT)
def check_health() -> Response:
    """Check that this gateway is running"""
    return Response("ok\n", mimetype="text/plain")


@routes("GET", "/readyz", None, response_content=TEXT_CONTENT)
def check_readiness(gateway: GatewayContext) -> Response:
    """Check that the stack can serve a search"""
    gateway.catalog.check_connection()
    if not can_search(list_workers(gateway)):
        raise UnavailableError("The query or feedback service is starting or has stopped, or Redis is unreachable.")
    return check_health()


@routes("GET", "/v1/status", "read")
def get_status(gateway: GatewayContext, key: Key, query: StatusQuery) -> Status:
    """List the workers, the backlog and the collections

    For a key that is confined to a collection, `workers` is empty and `backlog` covers only that collection.
    """
    check_count(query.limit or 0, "`limit`", gateway.settings, "max_limit")
    workers, collections = list_workers(gateway), gateway.catalog.collections
    return Status(
        version=version("lookalike"),
        ready=can_search(workers),
        workers=workers if key.collection is None else [],
        backlog=list_backlogs(gateway, key.collection),
        collections=format_collections(gateway, key, collections.list_collections(query.limit, name=key.collection)),
        collection_count=collections.count_collections(key.collection),
    )


@routes("GET", "/metrics", "read", requires_global_key=True, response_content=TEXT_CONTENT)
def get_metrics(gateway: GatewayContext) -> Response:
    """Get Prometheus metrics for every service"""
    return Response(generate_latest(MetricsCollector(gateway)), content_type=CONTENT_TYPE_PLAIN_0_0_4)
