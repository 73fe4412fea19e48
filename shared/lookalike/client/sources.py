"""Source operations, available as `client.sources`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from lookalike.client.connection import Connection
from lookalike.client.validation import build_path, build_request
from lookalike.errors import InvalidError
from lookalike.models import Job, ScanOptions, Source, SourceOptions, SourcePage, parse_model


@dataclass(frozen=True)
class SourceOperations:
    """Operations on the directories and S3 prefixes that a collection follows."""

    _connection: Connection

    def put(
        self,
        collection: str,
        name: str,
        location: str | os.PathLike[str],
        *,
        id_prefix: str = "",
        interval_s: float | None = 300,
        prune: bool = False,
    ) -> Source:
        """Create the source `name`, or replace all its options. Unless nothing changes, a scan starts.

        `location` is `s3://bucket/prefix`, or an absolute path on the server. With `interval_s=None`, scans run only on
        request. With `prune`, a scan deletes the images whose files are gone.
        """
        if not isinstance(location, str | os.PathLike):
            raise InvalidError(f"`location` must be a path or an s3:// URL, not {type(location).__name__}.")
        location = os.fspath(location)
        fields = {"id_prefix": id_prefix, "interval_s": interval_s, "prune": prune}
        is_url = "://" in location and not location.startswith("/")
        options = parse_model(SourceOptions, fields | {"url" if is_url else "path": location}, "The request")
        return self._connection.request_model(Source, "PUT", build_path(collection, "sources", name), options)

    def get(self, collection: str, name: str) -> Source:
        """Return the source `name`, with its running scan and its last finished scan."""
        return self._connection.request_model(Source, "GET", build_path(collection, "sources", name))

    def list_all(self, collection: str) -> Iterator[Source]:
        """Yield the sources of `collection` in name order."""
        after: str | None = ""
        while after is not None:
            path = build_path(collection, "sources")
            page = self._connection.request_model(SourcePage, "GET", path, params={"after": after})
            yield from page.sources
            after = page.next

    def scan(self, collection: str, name: str, *, confirm_prune: int = 0) -> Job:
        """Start a scan, and return its job without waiting.

        `confirm_prune` lets it prune up to that many images, even if they are most or all of the source.
        """
        options = build_request(ScanOptions, confirm_prune=confirm_prune)
        return self._connection.request_model(Job, "POST", build_path(collection, "sources", name, "scans"), options)

    def delete(self, collection: str, name: str) -> None:
        """Delete the source `name`. Its images stay in the collection."""
        self._connection.send_request("DELETE", build_path(collection, "sources", name))
