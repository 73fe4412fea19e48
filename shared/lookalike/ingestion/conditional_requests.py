"""Selection and use of HTTP validators (RFC 9110, section 8.8), such that a 304 response implies identical bytes."""

import hashlib
import re
import time
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

import httpx

from lookalike.domain.records import Validators

_STRONG_ETAG = re.compile(r"(?!W/)[!-~]{1,500}", re.IGNORECASE)
_HTTP_DATE = re.compile(r"[ -~]{1,50}")
_MIN_AGE_S = 60
"""Content can change again within the resolution of `Last-Modified`, and its clock may differ from that of `Date`."""


def read_validators(url: httpx.URL, headers: httpx.Headers) -> Validators | None:
    """Return the strong validator in the response `headers` of `url`, or None if there is none."""
    if _STRONG_ETAG.fullmatch(etag := headers.get("ETag", "")):
        return Validators(url_sha256=_hash_url(url), etag=etag)
    if _HTTP_DATE.fullmatch(last_modified := headers.get("Last-Modified", "")):
        with suppress(ValueError, OverflowError):
            response_time = parse_http_date(headers["Date"]) if "Date" in headers else time.time()
            if response_time - parse_http_date(last_modified) >= _MIN_AGE_S:
                return Validators(url_sha256=_hash_url(url), last_modified=last_modified)
    return None


def build_conditional_headers(url: httpx.URL, validators: Validators | None) -> dict[str, str]:
    """Return the headers that make a request for `url` conditional. They are empty if another URL sent `validators`."""
    if validators is None or validators.url_sha256 != _hash_url(url):
        return {}
    headers = {"If-None-Match": validators.etag, "If-Modified-Since": validators.last_modified}
    return {name: value for name, value in headers.items() if value}


def confirms_validators(headers: httpx.Headers, validators: Validators) -> bool:
    """Return whether the `headers` of a 304 response agree with `validators`.

    A host also answers `If-Modified-Since` with 304 for a file that was replaced by an older one.
    """
    expected_headers = {"ETag": validators.etag, "Last-Modified": validators.last_modified}
    return all(headers.get(name, value) == value for name, value in expected_headers.items() if value)


def parse_http_date(header: str) -> float:
    """Return the POSIX time of an HTTP date, which is in UTC if it has no zone. Raises ValueError."""
    date = parsedate_to_datetime(header)
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def _hash_url(url: httpx.URL) -> str:
    """Return a hash of `url`, because a redirect's target may contain credentials or a signature."""
    return hashlib.sha256(str(url).encode()).hexdigest()
