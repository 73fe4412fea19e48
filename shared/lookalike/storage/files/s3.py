"""The file store on S3 or an S3-compatible server."""

import math
import os
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import batched, chain
from typing import IO, TYPE_CHECKING, cast

from obstore.exceptions import BaseError
from obstore.store import S3Store

from lookalike.errors import SetupError, UnavailableError
from lookalike.storage.files.base import MARKER_NAME

if TYPE_CHECKING:
    from obstore.store import ClientConfig

STALL_TIMEOUT_S = 30
"""How long a request may receive no data. There is no limit on the duration of a download."""
UPLOAD_BYTES_PER_TIMEOUT = 2**19
"""An upload receives no data until it is complete, so it gets one STALL_TIMEOUT_S for each such amount in flight."""
PART_BYTES = 5 * 2**20
CONCURRENT_PARTS = 2
MAX_BYTES_IN_FLIGHT = PART_BYTES * CONCURRENT_PARTS
CLIENT_OPTION_NAMES = (
    *("allow_http", "allow_invalid_certificates", "connect_timeout", "default_content_type", "user_agent"),
    *("http1_only", "http2_only", "http2_keep_alive_interval", "http2_keep_alive_timeout"),
    *("http2_keep_alive_while_idle", "pool_idle_timeout", "pool_max_idle_per_host", "randomize_addresses"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
)


def create_store(url: str, read_timeout_s: float) -> S3Store:
    """Return an obstore client for `url`. Raises SetupError if `url` is invalid."""
    # Passing `client_options` discards those that obstore reads from the environment, so they are passed again.
    options = {name: value for name in CLIENT_OPTION_NAMES if (value := os.environ.get(f"AWS_{name.upper()}"))}
    # The overall `timeout` defaults to 30 s and cannot be disabled.
    options |= {"timeout": "1year", "read_timeout": f"{read_timeout_s * 1000:.0f}ms"}
    try:
        return S3Store.from_url(
            url,
            client_options=cast("ClientConfig", options),
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=STALL_TIMEOUT_S / 3)},
        )
    except (BaseError, ValueError) as error:
        raise SetupError(f"LOOKALIKE_S3_URL must have the format s3://bucket/prefix: {error}") from error


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise UnavailableError for every failure, including the status 404."""
    try:
        yield
    except (BaseError, OSError) as error:
        raise UnavailableError(
            "The file store failed: S3 is unreachable, its bucket does not exist, or it refuses the credentials. "
            "Check LOOKALIKE_S3_URL and the AWS_* variables."
        ) from error


class S3FileStore:
    """A FileStore whose file names are object keys under the bucket and prefix of `url`."""

    def __init__(self, url: str, has_file_references: Callable[[], bool] = lambda: False) -> None:
        """`has_file_references` returns whether the catalog refers to any file, so that `url` cannot be empty."""
        self._has_file_references, self._is_verified = has_file_references, False
        self._get_store = cache(partial(create_store, url))
        self._store = self._get_store(STALL_TIMEOUT_S)

    def write(self, name: str, content: bytes | IO[bytes]) -> None:
        if not self._is_verified:
            # A write would make a wrong prefix look valid, and some servers create a missing bucket for it.
            self._check_location()
        with _translate_errors():
            head = content if isinstance(content, bytes) else content.read(MAX_BYTES_IN_FLIGHT)
            body = head if isinstance(content, bytes) else chain([head], iter(partial(content.read, PART_BYTES), b""))
            timeout_count = max(1, math.ceil(min(len(head), MAX_BYTES_IN_FLIGHT) / UPLOAD_BYTES_PER_TIMEOUT))
            store = self._get_store(timeout_count * STALL_TIMEOUT_S)
            store.put(name, body, chunk_size=PART_BYTES, max_concurrency=CONCURRENT_PARTS)

    def _is_empty(self) -> bool:
        with _translate_errors():
            return not next(iter(self._store.list(chunk_size=1)), None)

    def _check_location(self) -> None:
        """Raise UnavailableError if the bucket is missing, or its prefix is empty though files are expected in it."""
        # The second listing covers a first file that another process stores between the other two checks.
        if self._is_empty() and self._has_file_references() and self._is_empty():
            raise UnavailableError(
                "The file store failed: LOOKALIKE_S3_URL holds none of the catalog's files. Correct its bucket and "
                f"prefix. If the files are lost, create the empty object {MARKER_NAME} under the prefix."
            )
        self._is_verified = True

    @contextmanager
    def _translate_read_errors(self) -> Iterator[None]:
        """Raise FileNotFoundError for a missing object, and UnavailableError for any other failure.

        S3 responds with 404 both for a missing object and for a missing bucket.
        """
        try:
            with _translate_errors():
                yield
        except UnavailableError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                raise
            self._check_location()
            raise error.__cause__ from None

    def read(self, name: str) -> bytes:
        with self._translate_read_errors():
            return bytes(self._store.get(name).bytes())

    def open(self, name: str) -> IO[bytes]:
        with self._translate_read_errors():
            chunks = self._store.get(name).stream()
            file = tempfile.SpooledTemporaryFile(2**24)  # noqa: SIM115 - The caller closes it.
            file.writelines(chunks)
            file.seek(0)
            return file

    def remove_files(self, names: Collection[str]) -> None:
        with _translate_errors():
            self._store.delete(list(names))
        if names:
            # A deletion from the wrong location is reported as successful.
            self._check_location()

    def list_files(self, directory: str = "") -> Iterator[tuple[str, datetime]]:
        with _translate_errors():
            for page in self._store.list(directory or None, chunk_size=1000):
                yield from ((file["path"], file["last_modified"]) for file in page)

    def remove_directory(self, directory: str) -> None:
        for batch in batched(self.list_files(directory), 1000, strict=False):
            self.remove_files([name for name, _ in batch])
        self._check_location()
