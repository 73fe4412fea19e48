"""Creates the Flask application, with its routes and request hooks."""

import re
import time
from functools import partial

import structlog
from flask import Flask, Response, g, request
from werkzeug.routing import PathConverter

from lookalike.domain.records import generate_id
from lookalike.runtime import metrics
from lookalike.runtime.logging import log
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.cors import add_cors_headers
from lookalike_gateway.error_handlers import create_problem_response
from lookalike_gateway.openapi import build_openapi_document
from lookalike_gateway.routes import (
    access,
    collections,
    duplicates,
    health,
    image_files,
    images,
    search,
    sources,
    sync,
    uploads,
    watches,
)
from lookalike_gateway.static import register_static_routes

REQUEST_ID_PATTERN = re.compile(r"[\w.-]{1,64}", re.ASCII)
SECURITY_HEADERS = {
    # If a browser renders a response other than the web page or the manual, it can neither load nor run anything.
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class ImageIdConverter(PathConverter):
    """URL converter for an image id, which may contain leading, trailing or consecutive slashes."""

    regex = ".+"
    part_isolating = False


def create_app(gateway: GatewayContext) -> Flask:
    """Return the Flask application, whose handlers receive `gateway`."""
    app = Flask(__name__, static_folder=None)
    app.url_map.merge_slashes = False
    app.url_map.converters["image_id"] = ImageIdConverter
    modules = (search, collections, uploads, sync, sources, images, image_files, duplicates, watches, access, health)
    operations = [operation for module in modules for operation in module.routes]
    for operation in operations:
        view = partial(operation.handle_request, gateway)
        app.add_url_rule(operation.rule, operation.handler.__name__, view, methods=[operation.method])
    register_static_routes(app, build_openapi_document(operations))
    app.before_request(_start_request)
    app.after_request(_finish_request)
    app.after_request(add_cors_headers)
    app.register_error_handler(Exception, create_problem_response)
    return app


def _start_request() -> None:
    """Start the request timer, and bind the request id: the `X-Request-Id` header if it is valid, or a new id."""
    client_request_id = request.headers.get("X-Request-Id", "")
    g.request_id = client_request_id if REQUEST_ID_PATTERN.fullmatch(client_request_id) else generate_id()
    g.start_time = time.perf_counter()
    structlog.contextvars.bind_contextvars(request_id=g.request_id)


def _finish_request(response: Response) -> Response:
    """Add the security and request id headers to `response`, record the duration, and log the request."""
    for name, value in SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
    response.headers["X-Request-Id"] = g.request_id
    duration_s, operation = time.perf_counter() - g.start_time, request.endpoint or "unknown"
    metrics.record_duration("request", operation, duration_s)
    # The path is not logged, because a thumbnail URL contains its signature.
    write_log = log.debug if request.method == "GET" and response.status_code < 400 else log.info
    collection_name = (request.view_args or {}).get("name")
    write_log(
        "request",
        operation=operation,
        collection=collection_name,
        status=response.status_code,
        ms=round(duration_s * 1000, 1),
    )
    return response
