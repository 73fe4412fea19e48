"""Entry point of the gateway, which runs under gunicorn."""

import resource
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any
from wsgiref.types import WSGIApplication, WSGIEnvironment

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter

from lookalike.launcher.startup import claim_redis, exit_on_setup_error, require_linux
from lookalike.messaging import heartbeat
from lookalike.messaging.ownership import RedisOwnership
from lookalike.runtime.logging import configure_logging
from lookalike.settings import Settings, load_settings
from lookalike_gateway.admission import get_thread_count
from lookalike_gateway.app import create_app
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.server_worker import MAX_REQUEST_LINE_BYTES, GatewayWorker


class GatewayServer(BaseApplication):  # type: ignore[misc]
    """Gunicorn application that creates one GatewayContext in each worker process."""

    def __init__(self, settings: Settings, ownership: RedisOwnership) -> None:
        self._settings, self._ownership = settings, ownership
        super().__init__()

    def load_config(self) -> None:
        """Set gunicorn's options from the settings."""
        host = self._settings.host
        options = {
            "bind": f"[{host}]:{self._settings.port}" if ":" in host else f"{host}:{self._settings.port}",
            "worker_class": GatewayWorker,
            "workers": self._settings.gateway_workers,
            "threads": get_thread_count(self._settings),
            "keepalive": 75,
            "timeout": 120,
            "graceful_timeout": 5,
            "limit_request_line": MAX_REQUEST_LINE_BYTES,
            "control_socket_disable": True,
            "loglevel": "warning",
            "on_starting": _redirect_gunicorn_log,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> WSGIApplication:
        """Return the WSGI application of this worker process, and start its heartbeat."""
        gateway = GatewayContext.from_settings(self._settings)
        heartbeat.start_heartbeat(gateway.broker.redis, "gateway", renew_claim=self._ownership.renew_claim)
        return partial(_apply_connection_close, create_app(gateway))


def _redirect_gunicorn_log(arbiter: Arbiter) -> None:
    """Send gunicorn's error log to the root logger, which writes JSON."""
    arbiter.log.error_log.handlers.clear()
    arbiter.log.error_log.propagate = True


def _apply_connection_close(app: WSGIApplication, environ: WSGIEnvironment, start_response: Any) -> Iterable[bytes]:
    """Call `app`, and close the connection if its response has the header `Connection: close`.

    Gunicorn discards that header, so `force_close` is the only way to apply it.
    """

    def start_response_with_close(status: str, headers: list[tuple[str, str]], exc_info: object = None) -> Any:
        if ("Connection", "close") in headers:
            start_response.__self__.force_close()
        return start_response(status, headers, exc_info)

    return app(environ, start_response_with_close)


@exit_on_setup_error()
def main() -> None:
    """Validate the settings and serve HTTP until the process is terminated."""
    require_linux()
    settings = load_settings()
    configure_logging(settings, "gateway")
    settings.require_admin_key()
    # Uploads are accepted during a Redis outage.
    ownership = claim_redis(settings, wait=False)
    # Each large part of a multipart upload is buffered in its own temporary file.
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(max_open_files, 65_536), max_open_files))
    # A request reacquires the GIL after each I/O call. Beside a CPU-bound one, it would wait 5 ms each time.
    sys.setswitchinterval(0.0005)
    GatewayServer(settings, ownership).run()


if __name__ == "__main__":
    main()
