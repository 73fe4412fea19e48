"""Finds the nearest products for every product of a collection."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import tee

from lookalike.client.batches import iterate_outcomes
from lookalike.client.connection import Connection
from lookalike.domain.file_fields import FILE_FIELDS
from lookalike.domain.filters import flatten_metadata, parse_filter
from lookalike.errors import InvalidError, LookalikeError, NotFoundError, UnavailableError
from lookalike.models import GroupValue, Image, JsonObject, Match, Query


@dataclass(frozen=True, slots=True)
class Neighbor:
    """A similar product, with its best-matching image."""

    product: GroupValue
    match: Match


@dataclass(frozen=True, slots=True)
class ProductNeighbors:
    """The nearest products of `product`, which is a value of `group_by`, or the id of an image that has none."""

    product: GroupValue
    neighbors: list[Neighbor]
    error: LookalikeError | None = None


def iterate_neighbors(
    connection: Connection, collection: str, images: Iterable[Image], template: Query
) -> Iterator[ProductNeighbors]:
    """Yield the neighbors of each product among `images`. `template` has the options that all searches share.

    A product that is deleted meanwhile is omitted. Raises UnavailableError if the server stops answering searches.
    """
    parse_filter(template.filter or {})
    if template.group_by in FILE_FIELDS:
        raise InvalidError(f"`group_by` must be a metadata field, not the file field `{template.group_by}`.")
    queries, sent_queries = tee(_iterate_queries(images, template))
    for query, outcome in zip(queries, iterate_outcomes(connection, collection, sent_queries), strict=True):
        product = query.id or query.group
        assert product is not None
        if isinstance(outcome, UnavailableError):
            raise outcome
        if not isinstance(outcome, LookalikeError):
            neighbors = [Neighbor(_get_product(match, template.group_by), match) for match in outcome]
            yield ProductNeighbors(product, neighbors)
        elif not isinstance(outcome, NotFoundError):
            yield ProductNeighbors(product, [], outcome)


def _iterate_queries(images: Iterable[Image], template: Query) -> Iterator[Query]:
    """Yield one query for each distinct group among the searchable `images`, and for each image without a group."""
    seen_terms: set[str] = set()
    for image in images:
        if image.file is None:
            continue
        if not (terms := _list_terms(image.metadata, template.group_by)):
            yield template.model_copy(update={"id": image.id})
        for term in terms:
            if term not in seen_terms:
                seen_terms.add(term)
                yield template.model_copy(update={"group": json.loads(term)})


def _get_product(match: Match, field: str | None) -> GroupValue:
    """Return the first value of `field` in `match`, or its id if there is none."""
    terms = _list_terms(match.metadata, field)
    product: GroupValue = json.loads(terms[0]) if terms else match.id
    return product


def _list_terms(metadata: JsonObject, field: str | None) -> list[str]:
    """Return the scalar values of `field` in `metadata`, as canonical JSON."""
    return [value.term for value in flatten_metadata(metadata) if value.field == field and value.term != "{}"]
