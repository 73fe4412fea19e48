"""Resolution of the server URL, and of the API key that may be sent to it."""

from pathlib import Path

import httpx

from lookalike.client.validation import translate_read_errors
from lookalike.domain.urls import strip_credentials
from lookalike.errors import InvalidError
from lookalike.settings import load_settings


def discover_server(url: str | None, key: str | None) -> tuple[httpx.URL, str | None]:
    """Return the server URL and API key from the arguments, the environment or the data directory.

    A key that is not passed as `key` is sent only to the server that it is configured for.
    """
    settings = load_settings()
    explicit_url = url or settings.url
    configured_key = settings.api_key.get_secret_value() if settings.api_key else None
    if explicit_url and (
        key or (configured_key and _parse_server_url(explicit_url) == _parse_server_url(settings.url or explicit_url))
    ):
        return _parse_server_url(explicit_url), _validate_key(key or configured_key)

    local_url = _read_optional_file(settings.data / "url")
    server_url = _parse_server_url(explicit_url or local_url or f"http://127.0.0.1:{settings.port}")
    if not explicit_url:
        key = key or configured_key
    if not key and local_url:
        # `localhost` may resolve to ::1, where another program can listen on the same port.
        ipv4_url = server_url.copy_with(host="127.0.0.1") if server_url.host == "localhost" else server_url
        if _parse_server_url(local_url) in (server_url, ipv4_url):
            server_url, key = _parse_server_url(local_url), _read_optional_file(settings.data / "admin-key")
    return server_url, _validate_key(key)


def _parse_server_url(url: str) -> httpx.URL:
    """Parse a server URL. Raises InvalidError unless it is a valid HTTP or HTTPS URL."""
    try:
        server_url = httpx.URL(str(url).strip().rstrip("/"))
    except httpx.InvalidURL:
        server_url = httpx.URL()
    if server_url.scheme not in {"http", "https"} or not server_url.host or (server_url.port or 0) > 65535:
        raise InvalidError(
            f"{strip_credentials(str(url))!r} is not a valid server URL. Use the form http://127.0.0.1:8400."
        )
    return server_url


def _read_optional_file(path: Path) -> str | None:
    """Return the stripped text of `path`, or None if the file does not exist."""
    with translate_read_errors(path):
        return path.read_text().strip() if path.exists() else None


def _validate_key(key: str | None) -> str | None:
    """Return `key` without surrounding whitespace. Raises InvalidError unless it is printable ASCII."""
    if key is None:
        return None
    key = str(key).strip()
    if not (key.isascii() and key.isprintable()):
        raise InvalidError("The API key contains non-ASCII or control characters. Copy it again.")
    return key
