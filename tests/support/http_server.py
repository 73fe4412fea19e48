"""A loopback HTTP server that sends scripted responses and records its requests."""

import json
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook


@dataclass(frozen=True)
class ScriptedResponse:
    """One response, with optional faults. `delay_s` precedes the status line. A header of None is omitted."""

    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay_s: float = 0
    byte_delay_s: float = 0
    """The delay before each byte of the body."""
    is_truncated: bool = False
    """Close the connection after half of the body."""


@dataclass(frozen=True)
class RecordedRequest:
    """A received request. `time` is from `time.monotonic`."""

    time: float
    headers: dict
    body: bytes


class ScriptedHttpServer(ThreadingHTTPServer):
    """Serves the responses registered with `add_route`. `requests` lists the received requests by path."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.scripts, self.requests = {}, defaultdict(list)

    def add_route(self, path, *responses):
        """Register `responses` (bytes or ScriptedResponse) for `path`, and return its URL.

        Each request receives the next response, and the last response repeats.
        """
        self.scripts[path] = [ScriptedResponse(item) if isinstance(item, bytes) else item for item in responses]
        return f"http://127.0.0.1:{self.server_port}{path}"

    def iterate_events(self, path, secret):
        """Yield the webhook events received at `path`. Raise if a signature does not match `secret`."""
        for request in list(self.requests[path]):
            Webhook(secret).verify(request.body, request.headers)
            yield json.loads(request.body)


class _Handler(BaseHTTPRequestHandler):
    """Request handler of ScriptedHttpServer."""

    def send_scripted_response(self):
        """Record the request, and send the next scripted response for its path, or status 404."""
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        requests = self.server.requests[self.path]
        requests.append(RecordedRequest(time.monotonic(), dict(self.headers), body))
        script = self.server.scripts.get(self.path, [ScriptedResponse(status=404)])
        response = script[min(len(requests), len(script)) - 1]
        time.sleep(response.delay_s)
        self.send_response(response.status)
        for name, value in ({"Content-Length": len(response.body)} | response.headers).items():
            if value is not None:
                self.send_header(name, value)
        body = response.body[: len(response.body) // 2] if response.is_truncated else response.body
        with suppress(ConnectionError):
            self.end_headers()
            for chunk in [bytes([byte]) for byte in body] if response.byte_delay_s else [body]:
                time.sleep(response.byte_delay_s)
                self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = send_scripted_response  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def run_http_server():
    """Yield a ScriptedHttpServer that runs in a background thread."""
    with ScriptedHttpServer() as scripted_server:
        threading.Thread(target=scripted_server.serve_forever, args=[0.01], daemon=True).start()
        yield scripted_server
        scripted_server.shutdown()
