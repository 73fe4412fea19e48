"""The search routes."""

import json
from typing import Any

from flask import Response, g

from lookalike.domain.limits import check_query_json
from lookalike.domain.records import CollectionRecord, make_frame_token
from lookalike.domain.urls import strip_nested_credentials
from lookalike.domain.visibility import project_metadata
from lookalike.errors import InvalidError
from lookalike.messaging.messages import Hit, Reply
from lookalike.models import BatchResults, Key, Query, QueryBatch, Results, UnparsedQueryBatch, parse_model
from lookalike_gateway.batch_dispatch import dispatch_batch, prepare_batch
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.routing import BINARY_SCHEMA, COLLECTION_PATH, Routes
from lookalike_gateway.search_dispatch import create_search_task, dispatch_search

FORM_SCHEMA = {
    "type": "object",
    "properties": {"file": BINARY_SCHEMA, "query": {"type": "string", "examples": ['{"limit": 10}']}},
}

routes = Routes("Search")


@routes(
    "POST",
    f"{COLLECTION_PATH}/search",
    "search",
    request_content={"application/json": Query, "multipart/form-data": FORM_SCHEMA},
    response_content={"application/json": Results},
)
def search(gateway: GatewayContext, key: Key, collection: CollectionRecord) -> Response:
    """Search by text, by an example image, by a region of it, and by labels

    Send JSON, or a `file` with the same JSON in the field `query`. Each request must include all previous labels.
    """
    content, file = _read_search(gateway)
    with gateway.admission.reserve_parser(g.tenant, len(content)):
        query = parse_model(Query, content, "The query")
        task = create_search_task(gateway, key, collection, query, g.request_id, has_file=file is not None)
    body = _format_reply(gateway, key, dispatch_search(gateway, task, file))
    return Response(json.dumps(body), mimetype="application/json")


@routes(
    "POST",
    f"{COLLECTION_PATH}/searches",
    "search",
    request_content={"application/json": QueryBatch},
    response_content={"application/json": BatchResults},
)
def search_many(gateway: GatewayContext, key: Key, collection: CollectionRecord) -> Response:
    """Run up to 100 searches

    Each has its own results or `error`, and counts against the key's rate limit.
    """
    content = gateway.body_reader.read_query()
    with gateway.admission.reserve_parser(g.tenant, len(content)):
        batch = parse_model(UnparsedQueryBatch, content, "The body")
        entries = prepare_batch(gateway, key, collection, batch.queries, g.request_id)
    replies = dispatch_batch(gateway, entries)
    body = {"responses": [_format_reply(gateway, key, reply) for reply in replies]}
    return Response(json.dumps(body), mimetype="application/json")


def _read_search(gateway: GatewayContext) -> tuple[bytes, bytes | None]:
    """Return the query of a JSON or multipart request as JSON text, and the uploaded file if there is one."""
    if not gateway.body_reader.is_form:
        return gateway.body_reader.read_query(), None
    with gateway.body_reader.read_form("max_file_mb") as (fields, parts):
        if len(parts) > 1 or fields.keys() - {"query"}:
            raise InvalidError("A search form accepts one `file`, with a filename, and all options as JSON in `query`.")
        check_query_json(content := (fields.get("query") or "{}").encode(), gateway.settings)
        return content, parts[0].read() if parts else None


def _format_reply(gateway: GatewayContext, key: Key, reply: Reply) -> dict[str, Any]:
    """Return `reply` as `Results` or as a `SearchFailure`."""
    if reply.problem:
        return {"error": strip_nested_credentials(reply.problem)}
    body = {"results": [_format_hit(gateway, key, hit) for hit in reply.hits], "skipped": reply.skipped}
    return body if reply.facets is None else body | {"facets": reply.facets}


def _format_hit(gateway: GatewayContext, key: Key, hit: Hit) -> dict[str, Any]:
    """Return `hit` as a search result, with the metadata that `key` may see and a signed thumbnail URL."""
    result: dict[str, Any] = {**hit, "metadata": json.loads(hit["metadata"])}
    if key.fields is not None:
        result["metadata"] = project_metadata(result["metadata"], key.fields)
    result.pop("file", None)
    result["thumbnail"] = gateway.url_signer.sign_token(make_frame_token(result.pop("token"), hit["frame"]))
    return result
