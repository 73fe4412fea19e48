"""An HTTP proxy on 127.0.0.1 that records requests and can replace responses."""

import threading
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

DISCONNECT = object()
"""A result of `intercept` that closes the connection without a response."""


class RecordedRequest(NamedTuple):
    """One request that the proxy received."""

    method: str
    path: str
    authorization: str | None
    body: bytes


@dataclass
class RecordingProxy:
    """`intercept(method, path, body)` returns an `httpx.Response`, `DISCONNECT`, or None to forward the request."""

    url: str = ""
    requests: list[RecordedRequest] = field(default_factory=list)
    intercept: Callable | None = None

    def get_upload_bodies(self):
        """Return the body of each recorded batch upload."""
        return [body for method, path, _, body in self.requests if method == "POST" and path.endswith("/images")]


@contextmanager
def run_recording_proxy(upstream=None):
    """Yield a running `RecordingProxy` that forwards requests through the `httpx.Client` `upstream`."""
    proxy = RecordingProxy()

    class RequestHandler(BaseHTTPRequestHandler):
        def proxy_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            proxy.requests.append(RecordedRequest(self.command, self.path, self.headers.get("Authorization"), body))
            response = proxy.intercept and proxy.intercept(self.command, self.path, body)
            if response is None:
                response = upstream.request(self.command, self.path, content=body, headers=dict(self.headers))
            if response is not DISCONNECT:
                self.send_response(response.status_code)
                for name in {"content-type", "retry-after", "location"} & response.headers.keys():
                    self.send_header(name, response.headers[name])
                self.end_headers()
                self.wfile.write(response.content)

        do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = proxy_request  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        proxy.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield proxy
        finally:
            server.shutdown()
