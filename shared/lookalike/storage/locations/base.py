"""The Location interface."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Protocol

type ListedFile = tuple[str, str, str]
"""The name relative to the location, `SourceFile.stamp`, and `SourceFile.path`."""

CHUNK_BYTES = 2**18


class LocationError(Exception):
    """The location cannot be listed or read. The message is the reason that the scan's job gives."""


class FileChangedError(Exception):
    """The file has changed or disappeared since it was listed."""


@dataclass(slots=True)
class ListingReport:
    """What a listing found besides files. The keys are names relative to the location."""

    unreadable: dict[str, str] = field(default_factory=dict)
    """The reason for each entry whose contents are unknown."""
    broken_links: dict[str, str] = field(default_factory=dict)
    """The reason for each symbolic link that was not followed."""
    mount_points: set[str] = field(default_factory=set)


class Location(Protocol):
    """A directory or an S3 prefix. It is never written to."""

    def list_files(self, report: ListingReport) -> Iterator[ListedFile]:
        """Yield the files that may be images, in any order, and fill `report`. Raises LocationError."""

    def read_chunks(self, path: str, stamp: str) -> Generator[bytes]:
        """Yield the content of a listed file. It is thread-safe.

        Raises FileChangedError, LocationError in an outage, and a LookalikeError if only this file is unreadable.
        """
