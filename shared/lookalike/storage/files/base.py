"""The FileStore interface, and the translation of its errors."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import IO, Protocol

from lookalike.errors import UnavailableError

MARKER_NAME = "lookalike.store"
"""An empty file that distinguishes an empty file store from a mount point with nothing mounted."""


class FileStore(Protocol):
    """Stores immutable files by name. A missing file raises FileNotFoundError, any other failure UnavailableError."""

    def write(self, name: str, content: bytes | IO[bytes]) -> None:
        """Write `content` atomically and durably: no partial file is ever visible."""

    def read(self, name: str) -> bytes:
        """Return the content of the file `name`."""

    def open(self, name: str) -> IO[bytes]:
        """Return a seekable stream, for a file that is too large to read into memory."""

    def remove_files(self, names: Collection[str]) -> None:
        """Remove the files `names`, ignoring those that do not exist."""

    def list_files(self, directory: str = "") -> Iterator[tuple[str, datetime]]:
        """Yield the name and modification time of each file under `directory`, recursively."""

    def remove_directory(self, directory: str) -> None:
        """Remove `directory` and all files under it, if it exists."""


@contextmanager
def translate_outage(*error_types: type[Exception]) -> Iterator[None]:
    """Convert `error_types`, except FileNotFoundError, to UnavailableError."""
    try:
        yield
    except FileNotFoundError:
        raise
    except error_types as error:
        cause = getattr(error, "strerror", None) or "it is unreachable"
        raise UnavailableError(f"The file store failed: {cause}. Retry when it is available.") from error
