"""Creates the Location of a source."""

from lookalike.domain.sources import SourceRecord
from lookalike.settings import Settings
from lookalike.storage.locations.base import Location
from lookalike.storage.locations.directory import DirectoryLocation


def open_location(source: SourceRecord, settings: Settings) -> Location:
    """Return the location of `source`. Raises ForbiddenError unless the operator allows it, or InvalidError."""
    if source.path is not None:
        return DirectoryLocation(source.path, settings)
    from lookalike.storage.locations.s3 import S3Location

    return S3Location(source.url or "", settings)
