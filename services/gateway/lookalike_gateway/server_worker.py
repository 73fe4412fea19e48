"""The gunicorn worker class."""

import json
import socket
from contextlib import suppress
from typing import Any

from gunicorn import util
from gunicorn.http.errors import LimitRequestHeaders, LimitRequestLine
from gunicorn.workers.gthread import ThreadWorker

from lookalike.errors import TooLargeError

MAX_REQUEST_LINE_BYTES = 8190
"""Gunicorn's largest finite limit."""
LIMIT_ERRORS = {
    LimitRequestLine: (
        414,
        f"The URL is over the limit of {MAX_REQUEST_LINE_BYTES:,} bytes. Split a long `in` list between requests.",
    ),
    LimitRequestHeaders: (431, "The request has too many headers, or one that is too long."),
}


class GatewayWorker(ThreadWorker):  # type: ignore[misc]
    """A threaded worker that reports an oversized request head as a problem document."""

    def handle(self, conn: Any) -> Any:
        """Serve one request, and close the connection unless it is kept alive.

        The base class closes it in the event loop, where a client that does not close its end would stall all other
        connections for 2 s.
        """
        if not (result := super().handle(conn)):
            with suppress(OSError):
                conn.close(graceful=True)
        return result

    def handle_error(self, req: Any, client: socket.socket, addr: Any, exc: Exception) -> None:
        """Respond to a request that did not reach the application."""
        if type(exc) not in LIMIT_ERRORS:
            super().handle_error(req, client, addr, exc)
            return
        status, detail = LIMIT_ERRORS[type(exc)]
        body = json.dumps(TooLargeError(detail).to_problem() | {"status": status})
        head = (
            f"HTTP/1.1 {status} Too Large\r\nConnection: close\r\nAccess-Control-Allow-Origin: *\r\n"
            f"Content-Type: application/problem+json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        with suppress(OSError):
            util.write_nonblock(client, (head + body).encode())
