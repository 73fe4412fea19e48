"""The requests to Milvus, each for one vector space of one build."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lookalike.errors import UnavailableError
from lookalike.imaging.arrays import Floats
from lookalike.runtime.logging import log
from lookalike.storage.repositories.external_indexes import Build
from lookalike_query.index.milvus.connection import MilvusConnection
from lookalike_query.index.milvus.entities import ADDRESS_FIELDS, MARKER_ID, Entity, create_schema
from lookalike_query.index.milvus.filters import format_id_list

MAX_LIMIT = 16_384
"""Milvus's limit on the results of one search or query."""
QUERY_PAGE_SIZE = 1000
READ_TIMEOUT_S, WRITE_TIMEOUT_S = 20, 120
MIN_SEARCH_WIDTH = 256
_CONSISTENCY_LEVEL = "Strong"
"""The only level at which a replica sees what another process has written."""
_INDEXES: dict[str, dict[str, object]] = {
    "vector": {
        "index_type": "HNSW_SQ",
        "metric_type": "L2",
        "params": {"M": 16, "efConstruction": 100, "sq_type": "SQ8"},
    },
    "image_id": {"index_type": "INVERTED"},
}


@dataclass(frozen=True, slots=True)
class MilvusSpace:
    """One Milvus collection. Its methods raise UnavailableError if a request fails."""

    connection: MilvusConnection
    collection_name: str

    @classmethod
    def from_build(cls, connection: MilvusConnection, build: Build, space_name: str) -> MilvusSpace:
        return cls(connection, f"{_get_name_prefix(build)}{space_name}")

    def create_collection(self, dimension: int) -> None:
        """Create, index and load the collection, or complete an interrupted creation."""
        name = self.collection_name
        with self.connection.use_client() as client:
            if not client.has_collection(name, timeout=READ_TIMEOUT_S):
                client.create_collection(
                    name, schema=create_schema(dimension), consistency_level=_CONSISTENCY_LEVEL, timeout=WRITE_TIMEOUT_S
                )
            index_params = client.prepare_index_params()
            for field in _INDEXES.keys() - set(client.list_indexes(name, timeout=READ_TIMEOUT_S)):
                index_params.add_index(field, index_name=field, **_INDEXES[field])
            if index_params:
                client.create_index(name, index_params, sync=False, timeout=WRITE_TIMEOUT_S)
            client.load_collection(name, timeout=WRITE_TIMEOUT_S)

    def has_marker(self, marker: int) -> bool:
        """Return whether the collection exists and has the entity `marker`. Load it if it has been released."""
        try:
            return bool(self.query_entities(f"key in [{marker}]", 1, ["key"]))
        except UnavailableError:
            with self.connection.use_client() as client:
                if not client.has_collection(self.collection_name, timeout=READ_TIMEOUT_S):
                    return False
                client.load_collection(self.collection_name, timeout=READ_TIMEOUT_S)
            return bool(self.query_entities(f"key in [{marker}]", 1, ["key"]))

    def insert_entities(self, entities: Sequence[Entity]) -> None:
        with self.connection.use_client() as client:
            client.insert(self.collection_name, list(entities), timeout=WRITE_TIMEOUT_S)

    def delete_entities(self, expression: str) -> None:
        with self.connection.use_client() as client:
            client.delete(
                self.collection_name, filter=expression, consistency_level=_CONSISTENCY_LEVEL, timeout=WRITE_TIMEOUT_S
            )

    def search_entities(self, vector: Floats, expression: str, limit: int) -> list[Entity]:
        """Return the addresses of up to `limit` entities that match `expression`, approximately nearest first."""
        with self.connection.use_client() as client:
            (hits,) = client.search(
                self.collection_name,
                [vector.tolist()],
                filter=expression,
                limit=limit,
                output_fields=ADDRESS_FIELDS,
                search_params={"metric_type": "L2", "params": {"ef": max(limit, MIN_SEARCH_WIDTH)}},
                consistency_level=_CONSISTENCY_LEVEL,
                timeout=READ_TIMEOUT_S,
            )
            return [hit["entity"] for hit in hits]

    def query_entities(self, expression: str, limit: int, fields: list[str] = ADDRESS_FIELDS) -> list[Entity]:
        """Return the `fields` of any `limit` entities that match `expression`, or of all if there are fewer."""
        with self.connection.use_client() as client:
            return list(
                client.query(
                    self.collection_name,
                    expression,
                    output_fields=fields,
                    limit=limit,
                    consistency_level=_CONSISTENCY_LEVEL,
                    timeout=READ_TIMEOUT_S,
                )
            )

    def iterate_entities(self, expression: str, fields: list[str]) -> Iterator[Entity]:
        """Yield the `fields` of every entity that matches `expression`."""
        seen_keys: list[int] = []
        while True:
            page_expression = f"({expression}) and key not in {seen_keys}" if seen_keys else expression
            yield from (entities := self.query_entities(page_expression, QUERY_PAGE_SIZE, ["key", *fields]))
            if len(entities) < QUERY_PAGE_SIZE:
                return
            seen_keys += [entity["key"] for entity in entities]


def drop_build(connection: MilvusConnection, build: Build) -> None:
    """Drop the collections of `build`, unless a copy of the catalog has written to them and so taken them over."""
    with connection.use_client() as client:
        names = [
            name for name in client.list_collections(timeout=READ_TIMEOUT_S) if name.startswith(_get_name_prefix(build))
        ]
        spaces = [MilvusSpace.from_build(connection, build, space_name) for space_name in build.dimensions]
        if any(space.collection_name in names and _has_foreign_marker(space, build) for space in spaces):
            log.warning("leaving Milvus collections to the copy of this catalog that writes to them", names=names)
            return
        for name in names:
            client.drop_collection(name, timeout=WRITE_TIMEOUT_S)


def _has_foreign_marker(space: MilvusSpace, build: Build) -> bool:
    if space.has_marker(build.marker):
        return False
    markers = space.iterate_entities(f"image_id in {format_id_list([MARKER_ID])} and batch >= {build.batch}", ["batch"])
    return any(marker["batch"] not in build.uncommitted_batches for marker in markers)


def _get_name_prefix(build: Build) -> str:
    """The id is random and known only to one catalog, so no other deployment or application has such names."""
    return f"lookalike_{build.id}_"
