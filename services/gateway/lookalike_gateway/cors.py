"""Cross-origin requests from browsers, which a key permits with `origins`."""

from flask import Response, g, request

from lookalike.errors import ForbiddenError
from lookalike.models import Key

CORS_PATH_PREFIXES = ("/v1/", "/t/")
EXPOSED_HEADERS = "Retry-After, X-Request-Id, X-Image-Frame, X-Image-Frame-Count, X-Image-Width, X-Image-Height"
ALLOWED_HEADERS = "Authorization, Content-Type, X-Request-Id"
PREFLIGHT_TTL_S = 7200


def check_origin(key: Key) -> None:
    """Record the origins that may read the response. Raise ForbiddenError if `key` excludes the request's `Origin`."""
    g.allowed_origins = key.origins or []
    if key.origins and request.origin is not None and request.origin not in key.origins:
        raise ForbiddenError(f"This key cannot be used from the origin {request.origin!r}. See its `origins`.")


def add_cors_headers(response: Response) -> Response:
    """Let the request's origin read `response`, unless the request has a valid key that does not list that origin.

    Without a valid key, the response is a preflight, an error or a signed thumbnail. The API accepts no cookies, so
    none of these gives a page anything that it could not request directly.
    """
    if not request.path.startswith(CORS_PATH_PREFIXES):
        return response
    response.vary.add("Origin")
    if request.origin and request.origin in g.get("allowed_origins", [request.origin]):
        response.headers["Access-Control-Allow-Origin"] = request.origin
        response.headers["Access-Control-Expose-Headers"] = EXPOSED_HEADERS
        if request.method == "OPTIONS":
            response.headers["Access-Control-Allow-Methods"] = response.headers.get("Allow", "")
            response.headers["Access-Control-Allow-Headers"] = ALLOWED_HEADERS
            response.headers["Access-Control-Max-Age"] = str(PREFLIGHT_TTL_S)
    return response
