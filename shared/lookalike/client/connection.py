"""HTTP transport: sends requests, retries transient errors, and converts failures to `LookalikeError`."""

import itertools
import random
import threading
import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from pydantic import BaseModel, ValidationError

from lookalike import errors
from lookalike.domain.urls import strip_credentials
from lookalike.models import Problem

_RETRYABLE_STATUS_CODES = {429, 502, 503, 504}
_LOOPBACK_HOSTS = {"127.0.0.1", "localhost", "::1"}
_MAX_RETRY_DELAY_S = 8.0


def _parse_http_date(text: str) -> datetime | None:
    """Return the timezone-aware date in `text`, or None if it is invalid."""
    try:
        date = parsedate_to_datetime(text)
    except ValueError, OverflowError:
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def _parse_retry_after(headers: httpx.Headers) -> float:
    """Return the delay of `Retry-After` in seconds, or 0. A date is relative to `Date`, which cancels clock skew."""
    value = headers.get("Retry-After", "")
    if value.isdecimal():
        return min(float(value), threading.TIMEOUT_MAX)
    if (retry_at := _parse_http_date(value)) is None:
        return 0
    response_time = _parse_http_date(headers.get("Date", "")) or datetime.now(UTC)
    return min((retry_at - response_time).total_seconds(), threading.TIMEOUT_MAX)


class Connection:
    """A thread-safe HTTP connection pool for one server."""

    def __init__(self, url: httpx.URL, key: str | None, timeout_s: float, retry_s: float) -> None:
        self.url = str(url.copy_with(userinfo=b""))
        self._retry_s = retry_s
        self._has_responded = False
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(timeout_s, connect=min(timeout_s, 10)),
            # A proxy from the environment must not receive the API key of a loopback server.
            trust_env=url.host not in _LOOPBACK_HOSTS,
        )

    def close(self) -> None:
        self._http.close()

    def request_model[ResponseT: BaseModel](
        self,
        response_type: type[ResponseT],
        method: str,
        path: str,
        body: BaseModel | None = None,
        **request_options: Any,
    ) -> ResponseT:
        """Send a request with the JSON `body`, and parse the response as `response_type`."""
        if body is not None:
            request_options["json"] = body.model_dump(mode="json", exclude_unset=True)
        try:
            return response_type.model_validate_json(self.send_request(method, path, **request_options).content)
        except ValidationError:
            raise errors.UnavailableError(
                f"The response from {self.url} is not a valid {response_type.__name__}. "
                "Check the URL, and that the client and server versions match."
            ) from None

    def send_request(
        self,
        method: str,
        path: str,
        *,
        idempotent: bool = True,
        cancel_event: threading.Event | None = None,
        **request_options: Any,
    ) -> httpx.Response:
        """Send a request, retrying transient errors with exponential backoff, and return the 2xx response.

        A request that is not `idempotent` is retried only if it cannot have had an effect. Setting `cancel_event`
        ends the retries. A request with a `cancel_event` retries status 429 without a deadline.
        """
        deadline = time.monotonic() + self._retry_s
        for attempt in itertools.count():
            delay_s = min(0.25 * 2 ** min(attempt, 10), _MAX_RETRY_DELAY_S) * random.uniform(0.5, 1)
            try:
                response = self._send_once(method, path, request_options)
            except httpx.RequestError as request_error:
                error = self._create_transport_error(request_error)
                is_unsent = isinstance(request_error, httpx.ConnectError | httpx.ConnectTimeout)
                # If the server has never responded, the URL is probably wrong, and retries would delay that error.
                should_retry = self._has_responded if is_unsent else idempotent
            else:
                if response.is_success:
                    return response
                error, is_busy = self._create_response_error(response), response.status_code == 429
                should_retry = is_busy or (idempotent and response.status_code in _RETRYABLE_STATUS_CODES)
                delay_s = max(delay_s, _parse_retry_after(response.headers))
                if is_busy and cancel_event and self._retry_s:
                    deadline = time.monotonic() + delay_s + self._retry_s
            if (
                not should_retry
                or time.monotonic() + delay_s > deadline
                or (cancel_event or threading.Event()).wait(delay_s)
            ):
                break
        raise error

    def _send_once(self, method: str, path: str, request_options: dict[str, Any]) -> httpx.Response:
        """Send one request. Raises InvalidError if the client is closed or the request is malformed."""
        if self._http.is_closed:
            raise errors.InvalidError("This client is closed. Create a new Client.")
        try:
            response = self._http.request(method, path, **request_options)
        except (httpx.InvalidURL, ValueError) as error:
            raise errors.InvalidError(strip_credentials(f"The request cannot be sent: {error}.")) from None
        self._has_responded = True
        return response

    def _create_transport_error(self, request_error: httpx.RequestError) -> errors.LookalikeError:
        """Return the error for a request that received no response."""
        return errors.UnavailableError(
            f"No response from {self.url} ({str(request_error).rstrip('.') or type(request_error).__name__}). "
            "Start a server with `lookalike up`, or set LOOKALIKE_URL to the URL of a running one."
        )

    def _create_response_error(self, response: httpx.Response) -> errors.LookalikeError:
        """Return the error that corresponds to the non-2xx `response`."""
        if response.status_code == 401 and "Authorization" not in self._http.headers:
            return errors.UnauthorizedError(
                f"{self.url} requires an API key, and none is configured for it. "
                "Set LOOKALIKE_API_KEY, or set LOOKALIKE_DATA to the directory that `lookalike up` uses."
            )
        try:
            return errors.LookalikeError.from_problem(Problem.model_validate_json(response.content).model_dump())
        except ValidationError:
            error_type = errors.TooLargeError if response.status_code == 413 else errors.UnavailableError
            redirect_hint = (
                f" It redirects to {response.headers['Location']}." if response.has_redirect_location else ""
            )
            return error_type(
                f"{self.url} returned {response.status_code} {response.reason_phrase} without a Lookalike error body."
                f"{redirect_hint} Check the URL, and any proxy in between."
            )
