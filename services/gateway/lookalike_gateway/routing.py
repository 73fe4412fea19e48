"""Declares each API operation once, for both Flask and the OpenAPI document.

Handler arguments are injected by parameter name: `gateway`, `key`, `collection` (looked up by the path parameter
`name`), `body` and `query` (validated against their annotations), and any path parameter.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from flask import Response, g, request
from pydantic import BaseModel

from lookalike.models import Request, Role, parse_model
from lookalike.runtime.fair_share import Tenant
from lookalike_gateway.auth import authenticate_request, check_access, check_role
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.cors import check_origin

COLLECTION_PATH = "/v1/collections/{name}"
BINARY_SCHEMA = {"type": "string", "format": "binary"}


@dataclass(frozen=True)
class Operation:
    """One HTTP method and path, with its handler. `role` is the minimum role, or None if no key is required."""

    handler: Callable[..., Any]
    tag: str
    method: str
    path: str
    role: Role | None
    status: int = 200
    requires_global_key: bool = False
    """Reject a key that is confined to one collection."""
    request_content: Mapping[str, Any] = field(default_factory=dict)
    """For a handler that reads the body itself: a model or a schema for each media type."""
    response_content: Mapping[str, Any] = field(default_factory=dict)
    """For a handler that builds its own response: a model or a schema for each media type."""

    @cached_property
    def annotations(self) -> dict[str, Any]:
        return inspect.get_annotations(self.handler)

    @property
    def rule(self) -> str:
        """The path in Flask's URL rule syntax."""
        return re.sub(r"\{(\w+)\}", r"<\1>", self.path.replace("{image_id}", "<image_id:image_id>"))

    def handle_request(self, gateway: GatewayContext, **path_parameters: str) -> Response:
        """Authorize and admit the request, and return the handler's response."""
        arguments: dict[str, Any] = {"gateway": gateway, **path_parameters}
        if self.role:
            arguments["key"] = key = authenticate_request(gateway)
            check_origin(key)
            gateway.rate_limiter.charge_requests(key)
            check_role(key, self.role)
            if self.requires_global_key or "name" in path_parameters:
                check_access(key, path_parameters.get("name"))
        if "collection" in self.annotations:
            arguments["collection"] = gateway.catalog.collections.get_by_name(path_parameters["name"])
        with ExitStack() as g.reservations:
            collection = arguments.get("collection")
            g.tenant = Tenant(key.id if self.role else "", collection.uid if collection else "")
            # A request without a key is short, and a health probe must succeed under any load.
            if self.role:
                g.reservations.enter_context(gateway.admission.reserve_thread(g.tenant))
            return self._call_handler(gateway, arguments)

    def _call_handler(self, gateway: GatewayContext, arguments: dict[str, Any]) -> Response:
        """Add the parsed input to `arguments`, call the handler, and serialize its result."""
        if model := self.annotations.get("query"):
            arguments["query"] = parse_model(model, request.args.to_dict(), "The query string")
        if model := self.annotations.get("body"):
            has_query = not model.model_fields.keys().isdisjoint({"query", "filter"})
            read_body = gateway.body_reader.read_query if has_query else gateway.body_reader.read_json
            arguments["body"] = parse_model(model, read_body(), "The body")
        if self.role and self.method != "GET":
            self._reject_undeclared_input(gateway)
        result = self.handler(**{name: arguments[name] for name in self.annotations if name != "return"})
        if isinstance(result, BaseModel):
            return Response(result.model_dump_json(), self.status, mimetype="application/json")
        return result or Response(status=self.status)

    def _reject_undeclared_input(self, gateway: GatewayContext) -> None:
        """Raise InvalidError for an option that the handler would ignore, such as `dry_run` on a deletion."""
        if "query" not in self.annotations:
            parse_model(Request, request.args.to_dict(), "The query string")
        if "body" not in self.annotations and not self.request_content:
            parse_model(Request, gateway.body_reader.read_json(), "The body")


class Routes(list[Operation]):
    """The operations of one module, which share the OpenAPI `tag`."""

    def __init__(self, tag: str) -> None:
        self._tag = tag

    def __call__[Handler: Callable[..., Any]](
        self, method: str, path: str, role: Role | None, **options: Any
    ) -> Callable[[Handler], Handler]:
        """Return a decorator that registers a handler. `options` are further fields of Operation."""

        def register_handler(handler: Handler) -> Handler:
            self.append(Operation(handler, self._tag, method, path, role, **options))
            return handler

        return register_handler
