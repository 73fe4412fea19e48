"""Decides which images a source may change."""

from dataclasses import dataclass
from typing import Self

from lookalike.domain.records import ImageRecord
from lookalike.domain.sources import SourceFile, SourceRecord
from lookalike.storage.repositories.sources import SourceRepository


@dataclass(frozen=True, slots=True)
class Ownership:
    """A source owns an image that is read in place from its file, unless another source owns that image."""

    foreign_origins: frozenset[str]

    @classmethod
    def from_catalog(cls, sources: SourceRepository, source: SourceRecord) -> Self:
        return cls(frozenset(other.origin for other in sources.list_sources(source.collection)) - {source.origin})

    def owns_image(self, file: SourceFile | None, image: ImageRecord | None) -> bool:
        """Return whether `image` has the id and path of `file`, so that no user has replaced it."""
        return (
            file is not None
            and image is not None
            and (image.id, image.upload.path) == (file.id, file.path)
            and image.origin not in self.foreign_origins
        )
