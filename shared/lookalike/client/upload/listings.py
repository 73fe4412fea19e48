"""Directories and manifests as complete listings of images, which a sync can compare with what they added earlier."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from lookalike.sources.escaping import escape_file_name
from lookalike.sources.scanning import is_system_file

type FileState = Literal["present", "absent", "empty_directory", "unreadable"]


@dataclass(eq=False)
class Listing:
    """One directory, or one manifest with the `sheet` that was selected by name."""

    kind: Literal["directory", "manifest"]
    path: Path
    sheet: str | None = None
    stamp: tuple[int, int] | None = None
    """The result of `read_stamp` before a manifest was read."""
    defects: list[str] = field(default_factory=list)
    """The reasons why images may be missing from the listing."""

    @property
    def base_directory(self) -> Path:
        """The directory that ids are relative to."""
        return self.path if self.kind == "directory" else self.path.parent


@runtime_checkable
class ListedSource(Protocol):
    """An iterable source, such as a `Manifest`, whose items are all those of `listing`."""

    listing: Listing


def read_stamp(path: Path) -> tuple[int, int] | None:
    """Return the size and modification time of `path`, or None unless it is a regular file."""
    try:
        return ((file_stat := path.stat()).st_size, file_stat.st_mtime_ns) if path.is_file() else None
    except OSError:
        return None


class FileProbe:
    """Finds whether the file of an id exists. It compares listed names, so it is case-sensitive on any file system."""

    def __init__(self) -> None:
        self._names_by_directory: dict[Path, dict[str, str] | None] = {}

    def probe_file(self, base_directory: Path, relative_id: str) -> tuple[FileState, Path]:
        """Return the state of the file `relative_id`, and the path that determines it."""
        path = base_directory
        for name in relative_id.split("/"):
            if (names := self._list_names(path)) is None:
                return "unreadable", path
            if name not in names:
                return ("empty_directory" if all(map(is_system_file, names)) and path.is_dir() else "absent"), path
            path /= names[name]
        return "present", path

    def _list_names(self, directory: Path) -> dict[str, str] | None:
        """Return the names in `directory` by their form in ids, or None if it cannot be listed."""
        if directory not in self._names_by_directory:
            names: dict[str, str] | None
            try:
                names = {escape_file_name(path.name): path.name for path in directory.iterdir()}
            except NotADirectoryError:
                names = {}
            except OSError:
                names = None
            self._names_by_directory[directory] = names
        return self._names_by_directory[directory]
