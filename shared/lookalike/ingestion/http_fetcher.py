"""Outbound HTTP requests to user-supplied URLs: images and webhooks.

Each host is resolved once, and connections go only to the IP addresses that pass the check. Redirects are followed
here, so that each gets the same check. No proxy, cookie or ambient credential is used.
"""

import io
import socket
import threading
import time
from collections.abc import Buffer, Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import Any

import httpx
import requests
import urllib3
from requests_hardened.ip_filter import filter_host

from lookalike.domain.limits import check_file_size
from lookalike.domain.records import Validators
from lookalike.domain.urls import strip_credentials
from lookalike.errors import InvalidError
from lookalike.ingestion.conditional_requests import (
    build_conditional_headers,
    confirms_validators,
    parse_http_date,
    read_validators,
)
from lookalike.settings import Settings

TRANSIENT_STATUSES = frozenset({408, 425, 429})
HOUR_S = 3600
CHUNK_BYTES = 2**16
MAX_BUFFER_BYTES = 2**23
"""A larger download goes to a temporary file until it is complete, so that many slow ones use little memory."""
MAX_CONNECT_SLICES = 4
"""The remaining time is divided among a host's untried IP addresses, but into at most this many time slices."""

type ProgressCallback = Callable[[int, int], None]
"""Receives the bytes read so far, and the declared size or 0 if that is unknown. It may raise to abort the fetch."""


class FetchError(InvalidError):
    """A failed outbound request.

    `wait_s` is the minimum delay before a retry, or None if the error is permanent. `response_status` is the HTTP
    status, if a response was received.
    """

    def __init__(self, message: str, wait_s: float | None = None, response_status: int | None = None) -> None:
        super().__init__(strip_credentials(message))
        self.retry_after_s, self.response_status = wait_s, response_status


def parse_url(url_text: str) -> httpx.URL:
    """Parse `url_text`. Raise FetchError, without quoting any credentials, if it is malformed."""
    try:
        return httpx.URL(url_text)
    except (httpx.InvalidURL, ValueError) as error:
        # The parser quotes the invalid component, which may be a part of the password.
        reason = "percent-encode any /, ? or # in its user name and password." if "@" in url_text else error
        raise FetchError(f"The URL is malformed: {reason}") from None


def resolve_allowed_host(url: httpx.URL, settings: Settings) -> str:
    """Return the host of `url` if `allowed_hosts` names it, and otherwise its first public IP address."""
    host = _get_host(url)
    return host if _is_allowed_host(url, settings) else _resolve_addresses(url, settings)[0]


def check_webhook_url(url_text: str, settings: Settings) -> None:
    """Raise InvalidError if `url_text` is malformed or its host is not allowed. A transient DNS error is ignored."""
    try:
        resolve_allowed_host(parse_url(url_text), settings)
    except FetchError as error:
        if error.retry_after_s is None:
            raise
    except (httpx.InvalidURL, ValueError, OverflowError) as error:
        raise InvalidError(f"The URL is malformed: {error}") from error


def _get_host(url: httpx.URL) -> str:
    """Return the ASCII host of `url`. Raise FetchError unless `url` is an absolute http or https URL."""
    if url.scheme not in {"http", "https"} or not url.raw_host:
        raise FetchError("The URL or its redirect target is not an http or https URL.")
    return url.raw_host.decode()


def _is_allowed_host(url: httpx.URL, settings: Settings) -> bool:
    """Return whether `allowed_hosts` lists the host of `url`, in its ASCII or Unicode form."""
    return bool({url.raw_host.decode(), url.host} & {allowed_host.lower() for allowed_host in settings.allowed_hosts})


def _resolve_addresses(url: httpx.URL, settings: Settings) -> list[str]:
    """Return the IP addresses that may be contacted for `url`, in the resolver's order. There is at least one."""
    try:
        records = socket.getaddrinfo(_get_host(url), url.port or 0, type=socket.SOCK_STREAM)
    except OSError as error:
        raise FetchError(f"The host name {url.host} could not be resolved.", 0) from error
    ip_addresses = list(dict.fromkeys(str(record[4][0]) for record in records))
    if _is_allowed_host(url, settings):
        return ip_addresses
    public_addresses = []
    for ip_address in ip_addresses:
        with suppress(requests.RequestException):
            public_addresses.append(str(filter_host(ip_address, 0, allow_loopback=False)).strip("[]"))
    if not public_addresses:
        raise FetchError(
            f"The host {url.host} has a private or reserved IP address. To allow it, add it to LOOKALIKE_ALLOWED_HOSTS."
        )
    return public_addresses


def compute_backoff_s(attempts: int, error: FetchError, settings: Settings) -> float:
    """Return the retry delay: exponential up to an hour, or `error.retry_after_s` up to a day if longer."""
    return max(min(settings.retry_delay_s * 3.0 ** (attempts - 1), HOUR_S), min(error.retry_after_s or 0, 24 * HOUR_S))


@dataclass(frozen=True, slots=True)
class _Deadline:
    """The time limit of one fetch, including its redirects."""

    monotonic_s: float
    trace_hook: object
    """The httpcore trace hook that shuts down each connection at `monotonic_s`."""


@dataclass(frozen=True, slots=True)
class Download:
    """A decoded response body, and the validators for a later conditional request."""

    body: bytes
    validators: Validators | None


class NotModifiedError(Exception):
    """A conditional request confirmed that the content of a URL is unchanged."""


class _RawBody(io.RawIOBase):
    """A response's undecoded body as a file."""

    def __init__(self, response: httpx.Response) -> None:
        self._chunks, self._pending = response.iter_raw(), b""

    def readinto(self, buffer: Buffer) -> int:
        view, chunk = memoryview(buffer), self._pending or next(self._chunks, b"")
        byte_count = min(len(view), len(chunk))
        view[:byte_count], self._pending = chunk[:byte_count], chunk[byte_count:]
        return byte_count


class Fetcher:
    """HTTP client that enforces the host, size, redirect and time limits of `settings`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # A connection is verified for one host name, so it must not be reused for another at the same IP address.
        self._transport = httpx.HTTPTransport(limits=httpx.Limits(max_connections=None, max_keepalive_connections=0))

    def fetch_body(self, url_text: str, on_progress: ProgressCallback | None = None) -> bytes:
        """Return the decoded response body of `url_text`, following redirects. Raises FetchError or TooLargeError."""
        return self.download_url(url_text, None, on_progress).body

    def download_url(
        self, url_text: str, validators: Validators | None = None, on_progress: ProgressCallback | None = None
    ) -> Download:
        """Like `fetch_body`, but raise NotModifiedError if the host confirms that `validators` still apply."""
        with self._enforce_deadline() as deadline:
            url, redirect_count = parse_url(url_text), 0
            while redirect_count <= self._settings.max_redirects:
                conditions = build_conditional_headers(url, validators)
                headers = {"Accept": "image/*, */*;q=0.5", **conditions}
                with self._send_request("GET", url, headers, None, deadline) as response:
                    if validators and conditions and response.status_code == httpx.codes.NOT_MODIFIED:
                        if confirms_validators(response.headers, validators):
                            raise NotModifiedError
                        validators = None
                    elif response.has_redirect_location:
                        url, redirect_count = _resolve_redirect(url, response.headers["Location"]), redirect_count + 1
                    else:
                        return Download(self._read_body(response, on_progress), read_validators(url, response.headers))
        raise FetchError(f"The URL redirects more than {self._settings.max_redirects} times (LOOKALIKE_MAX_REDIRECTS).")

    def post_body(self, url_text: str, body: bytes, headers: Mapping[str, str]) -> None:
        """POST `body` to `url_text` without following redirects. Raise FetchError unless the status is 2xx."""
        with (
            self._enforce_deadline() as deadline,
            self._send_request("POST", parse_url(url_text), headers, body, deadline) as response,
        ):
            _check_status(response)

    def _read_body(self, response: httpx.Response, on_progress: ProgressCallback | None) -> bytes:
        """Return the body of a successful `response`, decoded by its Content-Encoding and limited to `max_file_mb`."""
        _check_status(response)
        encoding = response.headers.get("Content-Encoding", "identity")
        declared_size = int(response.headers.get("Content-Length", 0)) if encoding == "identity" else 0
        check_file_size(declared_size, self._settings)
        # httpx decodes a whole chunk at once, whatever its decoded size. urllib3 decodes only as much as is read.
        decoder = urllib3.HTTPResponse(_RawBody(response), {"Content-Encoding": encoding}, preload_content=False)
        with SpooledTemporaryFile(MAX_BUFFER_BYTES) as content:
            try:
                while chunk := decoder.read(CHUNK_BYTES):
                    content.write(chunk)
                    check_file_size(content.tell(), self._settings)
                    if on_progress:
                        on_progress(content.tell(), declared_size)
            except urllib3.exceptions.DecodeError as error:
                raise FetchError(f"The response body is not valid for its Content-Encoding {encoding!r}.") from error
            content.seek(0)
            return content.read()

    @contextmanager
    def _send_request(
        self, method: str, url: httpx.URL, headers: Mapping[str, str], body: bytes | None, deadline: _Deadline
    ) -> Iterator[httpx.Response]:
        """Send the request to the first IP address of the host that accepts a connection."""
        ip_addresses = _resolve_addresses(url, self._settings)
        headers = {"Host": url.netloc.decode(), "User-Agent": "Lookalike", "Accept-Encoding": "identity", **headers}
        while True:
            remaining_s = deadline.monotonic_s - time.monotonic()
            if remaining_s <= 0:
                raise httpx.ConnectTimeout("timed out")
            timeout = httpx.Timeout(remaining_s, connect=remaining_s / min(len(ip_addresses), MAX_CONNECT_SLICES))
            request = httpx.Request(
                method,
                url.copy_with(host=ip_addresses.pop(0)),
                headers=headers,
                content=body,
                extensions={"sni_hostname": _get_host(url), "timeout": timeout.as_dict(), "trace": deadline.trace_hook},
            )
            if url.userinfo:
                request = next(httpx.BasicAuth(url.username, url.password).auth_flow(request))
            try:
                response = self._transport.handle_request(request)
                break
            except httpx.ConnectError, httpx.ConnectTimeout:
                if not ip_addresses:
                    raise
        try:
            yield response
        finally:
            response.close()

    @contextmanager
    def _enforce_deadline(self) -> Iterator[_Deadline]:
        """Yield a deadline `fetch_timeout_s` from now, and convert transport errors to FetchError.

        The trace hook shuts down each connection at the deadline, because a server that sends one byte at a time
        never triggers a read timeout.
        """
        timeout_s = self._settings.fetch_timeout_s
        deadline = time.monotonic() + timeout_s
        timeout_error = FetchError(
            f"The server exceeded the timeout of {timeout_s:g} s (LOOKALIKE_FETCH_TIMEOUT_S).", 0
        )

        def start_shutdown_timer(event: str, details: Mapping[str, Any]) -> None:
            if event == "connection.connect_tcp.complete":
                duplicate_socket = exit_stack.enter_context(details["return_value"].get_extra_info("socket").dup())
                timer = threading.Timer(deadline - time.monotonic(), _shut_down_socket, [duplicate_socket])
                exit_stack.callback(timer.cancel)
                timer.start()

        with ExitStack() as exit_stack:
            try:
                yield _Deadline(deadline, start_shutdown_timer)
            except httpx.TransportError as error:
                if time.monotonic() < deadline:
                    raise FetchError(
                        f"The connection failed: {str(error).rstrip('.') or 'it was closed'}.", 0
                    ) from error
            except (httpx.InvalidURL, ValueError, OverflowError) as error:
                raise FetchError(f"The URL or its response is malformed: {error}") from error
        if time.monotonic() >= deadline:
            raise timeout_error


def _resolve_redirect(url: httpx.URL, location: str) -> httpx.URL:
    """Return the redirect's target, which inherits the credentials of `url` only if it has the same origin."""
    target = url.join(parse_url(location))
    if not target.userinfo and (target.scheme, target.netloc) == (url.scheme, url.netloc):
        return target.copy_with(userinfo=url.userinfo)
    return target


def _shut_down_socket(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _check_status(response: httpx.Response) -> None:
    """Raise FetchError unless the status of `response` is 2xx. A transient status sets the error's `wait_s`."""
    if not response.is_success:
        is_transient = response.is_server_error or response.status_code in TRANSIENT_STATUSES
        reason = httpx.codes.get_reason_phrase(response.status_code)
        raise FetchError(
            f"The server responded with status {response.status_code} {reason}".strip() + ".",
            _parse_retry_after(response.headers.get("Retry-After", "")) if is_transient else None,
            response.status_code,
        )


def _parse_retry_after(header: str) -> float:
    """Return the delay in seconds that a Retry-After `header` specifies, or 0 if it is malformed."""
    try:
        return float(header) if header.isdigit() else parse_http_date(header) - time.time()
    except ValueError:
        return 0
