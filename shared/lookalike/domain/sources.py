"""The records of sources and of their files. Field names are part of the stored format."""

import hashlib
import json
import re
from datetime import datetime, timedelta

from pydantic import Field

from lookalike.domain.conflicts import derive_alternate_id
from lookalike.domain.records import Record, get_current_time
from lookalike.models import MAX_ID_LENGTH

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f]")


class SourceRecord(Record):
    """A directory at `path` or an S3 prefix at `url`, which a collection follows."""

    uid: str = Field(alias="_id")
    collection: str
    """The collection's `uid`."""
    name: str
    path: str | None = None
    url: str | None = None
    id_prefix: str
    interval_s: float | None = None
    prune: bool
    next_scan_at: datetime | None = None
    sequence_number: int = 0
    """Increases whenever a scan is queued or ends. It orders the scans."""
    baseline_count: int = 0
    """The number of files after the latest scan without an error. Later additions cannot dilute a mass deletion."""
    mount_points: list[str] = Field(default_factory=list)
    """The subdirectories that were on another device than their parent."""

    @property
    def scope(self) -> str:
        """A digest of the options that map files to ids. A file record of another scope is never pruned."""
        return hashlib.sha256(json.dumps([self.path, self.url, self.id_prefix]).encode()).hexdigest()[:16]

    @property
    def origin(self) -> str:
        """The `origin` of the source's images."""
        return f"source:{self.uid}"

    def compute_next_scan_time(self) -> datetime | None:
        return get_current_time() + timedelta(seconds=self.interval_s) if self.interval_s else None

    def make_image_id(self, name: str) -> str:
        """Return the id of the file `name`. A name that is too long or has control characters gets a digest."""
        image_id = self.id_prefix + name
        if len(image_id) <= MAX_ID_LENGTH and (image_id.isprintable() or not _CONTROL_CHARACTER.search(image_id)):
            return image_id
        return derive_alternate_id(_CONTROL_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", image_id), name)


class SourceFile(Record):
    """The state of a file when a scan last read it. It outlives an image that a user deletes or replaces."""

    id: str
    """The id of the file's image."""
    scope: str
    path: str
    """The value for `Upload.path`."""
    stamp: str
    """Colon-separated values that change with the content, the size first. If it is empty, each scan reads the file."""
    size: int
    sha256: str | None = None
    """None if the file is not an image."""
    first_scan: int
    """The number of the scan that first found the file, under any name."""
    conflict_stamp: str | None = None
    """Holds the stamp while `id` belongs to an image of another origin."""

    @property
    def is_tracked(self) -> bool:
        """Whether the source added or adopted an image for this file."""
        return self.sha256 is not None and self.conflict_stamp is None
