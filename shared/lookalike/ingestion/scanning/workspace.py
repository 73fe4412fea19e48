"""The working set of one scan, in a temporary SQLite database, so that memory does not grow with the source."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from lookalike.domain.sources import SourceFile

type DepartureState = Literal["missing", "overwritten", "former", "unverified", "reserved"]
"""Why the content of a record is not known to be at its name.

`missing` and `overwritten` are observations. `former` belongs to an earlier scope. `unverified` has a file that changed
and could not be read. `reserved` was found under a name whose id is taken.
"""

_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE listing (id, stamp, path);
CREATE TABLE changes (id PRIMARY KEY, stamp, path);
CREATE TABLE missing (id);
CREATE TABLE digests (id, stamp, sha256, PRIMARY KEY (id, stamp));
CREATE TABLE departures (id PRIMARY KEY, state, sha256, inode, base_name, has_image, record);
CREATE INDEX by_inode ON departures (sha256, inode);
CREATE INDEX by_base_name ON departures (sha256, base_name, has_image);
CREATE INDEX by_image ON departures (sha256, has_image);
CREATE TABLE earlier_departures (id PRIMARY KEY);
"""


class ChangedFile(NamedTuple):
    """A listed file that has no record with its stamp."""

    id: str
    stamp: str
    path: str

    @property
    def size(self) -> int:
        return int(self.stamp.partition(":")[0])


class Departure(NamedTuple):
    """A record whose content may have moved to another name."""

    file: SourceFile
    state: DepartureState


def _get_inode(file: SourceFile) -> str | None:
    """Return the inode in a directory's stamp. Inodes are reused, so one only selects among files of equal content."""
    return next(iter(file.stamp.split(":")[3:]), None)


def _get_base_name(file: SourceFile) -> str:
    return file.id.rpartition("/")[2]


class Workspace:
    """Holds a listing, its differences from the records, and the digests that the scan has computed.

    `connection`, as a context manager, rolls back the changes of a block that raises an exception.
    """

    def __init__(self) -> None:
        # SQLite unlinks the file of a database without a name at once, so a crash leaves nothing behind.
        self.connection = sqlite3.connect("")
        self.connection.executescript(_SCHEMA)
        self._execute = self.connection.execute

    def close(self) -> None:
        self.connection.close()

    def load_listing(self, files: Iterable[tuple[str, str, str]]) -> int:
        """Start a pass with the id, stamp and path of each listed file, and return their number."""
        self.connection.executescript(
            "INSERT OR IGNORE INTO earlier_departures SELECT id FROM departures WHERE state != 'unverified';"
            "DELETE FROM listing; DELETE FROM changes; DELETE FROM missing; DELETE FROM departures;"
        )
        return self.connection.executemany("INSERT INTO listing VALUES (?, ?, ?)", files).rowcount

    def compare_stamps(self, records: Iterator[tuple[str, str]]) -> None:
        """Merge the sorted listing with the (id, stamp) `records`, in id order, into `changes` and `missing`."""
        record, previous_id = next(records, None), None
        for image_id, stamp, row_id in self._execute("SELECT id, stamp, rowid FROM listing ORDER BY id, stamp"):
            if image_id == previous_id:
                continue
            previous_id = image_id
            while record and record[0] < image_id:
                self._execute("INSERT INTO missing VALUES (?)", record[:1])
                record = next(records, None)
            if record != (image_id, stamp):
                self._execute("INSERT INTO changes SELECT * FROM listing WHERE rowid = ?", (row_id,))
            if record and record[0] == image_id:
                record = next(records, None)
        while record:
            self._execute("INSERT INTO missing VALUES (?)", record[:1])
            record = next(records, None)

    def iterate_missing_ids(self) -> Iterator[str]:
        return (image_id for (image_id,) in self._execute("SELECT id FROM missing"))

    def has_changes(self) -> bool:
        return self._execute("SELECT 1 FROM changes").fetchone() is not None

    def iterate_changes(self, batch_size: int) -> Iterator[list[ChangedFile]]:
        """Yield the unresolved changes in id order. The caller may resolve them meanwhile."""
        after = ""
        while rows := self._execute(
            "SELECT * FROM changes WHERE id > ? ORDER BY id LIMIT ?", (after, batch_size)
        ).fetchall():
            after = rows[-1][0]
            yield list(map(ChangedFile._make, rows))

    def resolve_change(self, image_id: str) -> None:
        self._execute("DELETE FROM changes WHERE id = ?", (image_id,))

    def count_changes(self) -> int:
        return int(self._execute("SELECT count(*) FROM changes").fetchone()[0])

    def find_digest(self, file: ChangedFile) -> str | None:
        row = self._execute("SELECT sha256 FROM digests WHERE id = ? AND stamp = ?", file[:2]).fetchone()
        return row[0] if row else None

    def add_digest(self, file: ChangedFile, sha256: str) -> None:
        self._execute("INSERT OR REPLACE INTO digests VALUES (?, ?, ?)", (file.id, file.stamp, sha256))

    def add_departure(self, file: SourceFile, state: DepartureState, *, has_image: bool) -> None:
        self._execute(
            "INSERT OR REPLACE INTO departures VALUES (?, ?, ?, ?, ?, ?, ?)",
            (file.id, state, file.sha256, _get_inode(file), _get_base_name(file), has_image, file.model_dump_json()),
        )

    def remove_departure(self, image_id: str) -> None:
        self._execute("DELETE FROM departures WHERE id = ?", (image_id,))

    def reserve_departure(self, image_id: str) -> None:
        """Exclude the record `image_id` from further matches, and from edits and pruning."""
        self._execute("UPDATE departures SET state = 'reserved', sha256 = NULL WHERE id = ?", (image_id,))

    def _select_departures(self, clauses: str, *parameters: object) -> list[Departure]:
        rows = self._execute(f"SELECT record, state FROM departures WHERE {clauses}", parameters)
        return [Departure(SourceFile.model_validate_json(record), state) for record, state in rows]

    def find_departure(self, image_id: str) -> Departure | None:
        return next(iter(self._select_departures("id = ?", image_id)), None)

    def match_departure(self, file: SourceFile) -> Departure | None:
        """Return the departure with the content of `file`. Of several, prefer its id, its inode, and its base name."""
        for column, value in (
            ("id", file.id),
            ("inode", _get_inode(file)),
            ("base_name", _get_base_name(file)),
            ("1", 1),
        ):
            order = "ORDER BY has_image DESC" if column in {"base_name", "1"} else ""
            if departures := self._select_departures(
                f"sha256 = ? AND {column} = ? {order} LIMIT 1", file.sha256, value
            ):
                return departures[0]
        return None

    def is_confirmed(self, image_id: str) -> bool:
        """Return whether the record `image_id` had also departed in an earlier pass."""
        return self._execute("SELECT 1 FROM earlier_departures WHERE id = ?", (image_id,)).fetchone() is not None

    def count_missing_files(self) -> int:
        return int(self._execute("SELECT count(*) FROM departures WHERE state = 'missing'").fetchone()[0])

    def iterate_missing_files(self, batch_size: int) -> Iterator[list[SourceFile]]:
        """Yield the records in the state `missing`, in id order. The caller may remove them meanwhile."""
        after = ""
        while batch := self._select_departures("id > ? AND state = 'missing' ORDER BY id LIMIT ?", after, batch_size):
            after = batch[-1].file.id
            yield [departure.file for departure in batch]
