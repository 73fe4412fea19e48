"""Serves the web page, the API manual and all their assets."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from flask import Flask, Response, send_from_directory

PACKAGE_DIRECTORY = Path(__file__).parent
BASE_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
PAGE_POLICY = f"{BASE_POLICY}; style-src 'self'; img-src 'self' blob:; require-trusted-types-for 'script'"
MANUAL_POLICY = f"{BASE_POLICY}; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:"


def register_static_routes(app: Flask, openapi_document: dict[str, Any]) -> None:
    """Add routes to `app` for the web page, the manual and `openapi_document`."""

    def add_directory_route(rule: str, directory: Path, policy: str) -> None:
        """Serve the files of `directory` at the URL `rule`, with the Content-Security-Policy `policy`."""

        def send_static_file(file: str = "index.html") -> Response:
            response = send_from_directory(directory, file)
            response.headers["Content-Security-Policy"] = policy
            return response

        app.add_url_rule(rule, rule, send_static_file)

    add_directory_route("/", PACKAGE_DIRECTORY / "page", PAGE_POLICY)
    add_directory_route("/page/<path:file>", PACKAGE_DIRECTORY / "page", PAGE_POLICY)
    add_directory_route("/docs", PACKAGE_DIRECTORY / "manual", MANUAL_POLICY)
    add_directory_route("/docs/<file>", PACKAGE_DIRECTORY / "manual", MANUAL_POLICY)
    add_directory_route("/docs/swagger/<file>", Path(str(files("flask_swagger_ui") / "dist")), MANUAL_POLICY)
    openapi_json = json.dumps(openapi_document)
    app.add_url_rule("/openapi.json", "openapi", lambda: Response(openapi_json, mimetype="application/json"))
