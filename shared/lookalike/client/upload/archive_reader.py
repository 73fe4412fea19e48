"""Client-side reading of archives, so that their members are compared, resumed and batched like a directory's files."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lookalike.client.validation import translate_read_errors
from lookalike.domain.limits import check_file_size
from lookalike.errors import LookalikeError
from lookalike.settings import Settings
from lookalike.sources.archives import ArchiveMember, is_archive, iterate_members
from lookalike.sources.scanning import has_image_suffix


@dataclass(frozen=True, slots=True)
class ArchivedImage:
    """An image that is the member `name` of `archive`."""

    archive: Path
    name: str

    def __str__(self) -> str:
        return f"{self.name} in {self.archive}"


@dataclass(frozen=True)
class ArchiveReader:
    """Reads local archives. `encoding` applies to member names that declare none."""

    encoding: str
    settings: Settings

    def is_archive_file(self, path: Path) -> bool:
        """Return whether `path` is a regular file that is a zip or tar archive."""
        if has_image_suffix(path) or not path.is_file():
            return False
        with translate_read_errors(path), path.open("rb") as file:
            return is_archive(file)

    def list_members(self, archive: Path) -> Iterator[ArchivedImage | Path]:
        """Yield an `ArchivedImage` for each image in `archive`, and a Path for each other file."""
        for member in self._iterate_visible_members(archive):
            yield ArchivedImage(archive, member.name) if member.is_image() else archive / member.name

    def read_members(self, archive: Path, names: set[str]) -> Iterator[tuple[str, bytes | LookalikeError]]:
        """Yield each member in `names` with its bytes or error, in archive order: a compressed tar is sequential."""
        for member in self._iterate_visible_members(archive):
            if member.name in names:
                yield member.name, self._read_member(member)

    def _iterate_visible_members(self, archive: Path) -> Iterator[ArchiveMember]:
        """Yield the members of `archive` that are not hidden. Errors are prefixed with its path."""
        with translate_read_errors(archive), archive.open("rb") as file:
            try:
                for member in iterate_members(file, self.encoding):
                    if not member.is_hidden():
                        yield member
            except LookalikeError as error:
                raise type(error)(f"{archive}: {error}") from None

    def _read_member(self, member: ArchiveMember) -> bytes | LookalikeError:
        """Return the bytes of `member`, or the error if it is too large or unreadable."""
        try:
            check_file_size(member.size, self.settings)
            return member.read()
        except LookalikeError as error:
            return error
