"""Read-only access to the S3 objects under the prefixes that the operator allows."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple, Self

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from lookalike.domain.limits import check_file_size
from lookalike.errors import ForbiddenError, InvalidError, NotFoundError, UnavailableError
from lookalike.settings import Settings
from lookalike.storage.files.s3 import STALL_TIMEOUT_S, create_store

S3_ERRORS = (BaseError, OSError, ValueError)
_URL_PATTERN = re.compile(r"s3://([A-Za-z0-9][A-Za-z0-9._-]*)(?:/([^\x00-\x1f\x7f]*?))?/?")
_ERROR_DETAIL_PATTERN = re.compile(r'<Code>(\w+)</Code>|(Path \\?".{1,1024}?\\?" contained [\w ]+)')


class S3Address(NamedTuple):
    """A bucket, and a literal key or prefix without a trailing slash."""

    bucket: str
    key: str

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Parse `url`, without percent-decoding. Raises InvalidError."""
        match = _URL_PATTERN.fullmatch(url)
        if match is None or (match[2] and {"", ".", ".."} & set(match[2].split("/"))):
            raise InvalidError(
                "An S3 URL must have the format s3://bucket/prefix, with no credentials and no empty, `.` or `..` "
                "segment."
            )
        return cls(match[1], match[2] or "")

    def contains_address(self, other: S3Address) -> bool:
        """Return whether `other` is this address or lies under it. Only whole key segments match."""
        return self.bucket == other.bucket and (not self.key or f"{other.key}/".startswith(f"{self.key}/"))


def get_file_store_address(settings: Settings) -> S3Address | None:
    """Return the address of the product's own file store, or None if that is a directory."""
    if not settings.s3_url:
        return None
    store = _get_cached_store(settings.s3_url, _get_environment())
    return S3Address(store.config["bucket"], store.prefix or "")


def resolve_allowed_url(url: str, settings: Settings) -> S3Address:
    """Return the address of `url`. Raises ForbiddenError unless it is allowed and outside the file store."""
    address = S3Address.from_url(url)
    try:
        allowed_addresses = list(map(S3Address.from_url, settings.allowed_s3_urls))
    except InvalidError as error:
        raise ForbiddenError(
            f"The path {url!r} is not allowed: LOOKALIKE_ALLOWED_S3_URLS is invalid. {error}"
        ) from error
    if not any(allowed_address.contains_address(address) for allowed_address in allowed_addresses):
        raise ForbiddenError(
            f"The path {url!r} is not under a prefix that the operator allows (LOOKALIKE_ALLOWED_S3_URLS)."
        )
    if (file_store := get_file_store_address(settings)) and file_store.contains_address(address):
        raise ForbiddenError(f"The path {url!r} is in the server's own file store (LOOKALIKE_S3_URL).")
    return address


def _get_environment() -> tuple[tuple[str, str], ...]:
    return tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))


@lru_cache(maxsize=64)
def _get_cached_store(url: str, _environment: object) -> S3Store:
    """A client copies its configuration from the environment, so that is part of the cache key."""
    return create_store(url, STALL_TIMEOUT_S)


def get_bucket_store(bucket: str) -> S3Store:
    return _get_cached_store(f"s3://{bucket}", _get_environment())


def describe_error(error: Exception) -> str:
    """Return the cause of `error`. Its own text is not shown, because it can hold the endpoint and a signature."""
    if match := _ERROR_DETAIL_PATTERN.search(str(error)):
        return f"S3 responded with {match[1]}" if match[1] else match[2]
    return "S3 or its credential provider is unreachable, or the response is incomplete"


@contextmanager
def translate_read_errors(url: str, address: S3Address) -> Iterator[None]:
    """Raise NotFoundError for a failure that is specific to the object at `address`, and otherwise UnavailableError.

    A missing bucket also gives 404, and an expired credential 403. A listing fails in just those cases.
    """
    try:
        try:
            yield
        except (FileNotFoundError, PermissionDeniedError, UnauthenticatedError) as error:
            next(iter(get_bucket_store(address.bucket).list(address.key, chunk_size=1)), None)
            raise NotFoundError(f"The path {url!r} cannot be read: {describe_error(error)}.") from error
    except S3_ERRORS as error:
        raise UnavailableError(f"The path {url!r} is unavailable: {describe_error(error)}.") from error


def read_object(url: str, settings: Settings) -> bytes:
    """Return the content of the object `url`, with the errors of `open_original`."""
    address = resolve_allowed_url(url, settings)
    with translate_read_errors(url, address):
        response = get_bucket_store(address.bucket).get(address.key)
        check_file_size(response.meta["size"], settings)
        return bytes(response.bytes())
