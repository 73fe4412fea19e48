"""The quantization codebooks of large indexes. Replicas share them, so that they select the same candidates."""

from contextlib import suppress
from typing import NamedTuple

from pymongo.errors import DuplicateKeyError

from lookalike.storage.database import Database


class CodebookVersion(NamedTuple):
    """Identifies one codebook of a vector space."""

    number: int
    trained_for: int
    """The number of vectors in the space at training time."""


class CodebookRepository:
    """Stores the latest codebook of each vector space in one generation.

    Codebooks can be retrained, so backups omit them.
    """

    def __init__(self, database: Database, uid: str, generation: int) -> None:
        self._table = database.codebooks
        self._generation_filter = {"collection": uid, "generation": generation}

    def list_versions(self) -> dict[str, CodebookVersion]:
        """Return the latest codebook version of each vector space, by name."""
        documents = self._table.find(self._generation_filter, {"content": False})
        return {
            document["space"]: CodebookVersion(document["number"], document["trained_for"]) for document in documents
        }

    def read_codebook(self, space: str) -> tuple[CodebookVersion, bytes] | None:
        """Return the version and serialized content of the codebook for `space`, or None."""
        document = self._table.find_one(self._build_key_filter(space))
        return (CodebookVersion(document["number"], document["trained_for"]), document["content"]) if document else None

    def publish_codebook(self, space: str, version: CodebookVersion, content: bytes) -> None:
        """Store `content`, unless `space` already has a codebook with `version.number` or higher."""
        document = {**self._generation_filter, "space": space, **version._asdict(), "content": content}
        with suppress(DuplicateKeyError):
            self._table.replace_one(
                self._build_key_filter(space) | {"number": {"$lt": version.number}}, document, upsert=True
            )

    def _build_key_filter(self, space: str) -> dict[str, object]:
        return {"_id": f"{self._generation_filter['collection']}-{self._generation_filter['generation']}-{space}"}
