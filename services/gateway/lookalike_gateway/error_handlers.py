"""Converts exceptions to RFC 9457 problem documents."""

import json
from typing import Any

from flask import Response, g, request
from werkzeug.exceptions import HTTPException

from lookalike.domain.urls import strip_nested_credentials
from lookalike.errors import LookalikeError, OverloadError, RateLimitError, UnavailableError
from lookalike.runtime.logging import log
from lookalike.storage.database import CatalogError

HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "30"}, 503: {"Retry-After": "2"}}


def create_problem_response(error: Exception) -> Response:
    """Return the problem response for `error`, without URL credentials. Log outages and unexpected errors."""
    headers: dict[str, str] = {}
    problem: dict[str, Any]
    match error:
        case LookalikeError():
            problem = error.to_problem()
            if error.__cause__ and error.status >= 500:
                log.warning("outage", error=str(error.__cause__))
        case HTTPException():
            detail = f"The API has no {request.method} operation at this path. See /docs for the operations."
            if error.code not in {404, 405}:
                detail = error.description or error.name
            problem = {"type": "about:blank", "title": error.name, "status": error.code, "detail": detail}
            headers = {name: value for name, value in error.get_headers() if name != "Content-Type"}
        case CatalogError():
            log.warning("outage", error=str(error))
            problem = UnavailableError(
                "MongoDB is unreachable or cannot write. Retry the request shortly."
            ).to_problem()
        case _:
            log.exception("request failed")
            problem = LookalikeError(f"See the server log for request id {g.request_id}.").to_problem()
    headers |= HEADERS_BY_STATUS.get(problem["status"], {})
    if isinstance(error, RateLimitError):
        headers["Retry-After"] = str(error.retry_after_s)
    elif isinstance(error, OverloadError):
        headers["Retry-After"] = "1"
    if (request.content_length or "Transfer-Encoding" in request.headers) and not g.get("is_body_read"):
        # The server closes a connection with an unread body. Without this header, the client's next request would fail.
        headers["Connection"] = "close"
    body = json.dumps(strip_nested_credentials(problem))
    return Response(body, problem["status"], headers, mimetype="application/problem+json")
