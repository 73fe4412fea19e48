"""Counts the values of fields among the first results of a search."""

import json
from collections import Counter
from dataclasses import replace

from lookalike.messaging.messages import Reply
from lookalike.models import Query
from lookalike_query.search.pagination import list_field_values

FACET_DEPTH = 1000


def widen_query(query: Query) -> Query:
    """Return `query` with a page that contains both its own page and the first `FACET_DEPTH` results."""
    return query.model_copy(update={"offset": 0, "limit": max(FACET_DEPTH, query.offset + query.limit)})


def add_facets(reply: Reply, query: Query) -> Reply:
    """Convert the `reply` to `widen_query(query)` into the reply to `query`."""
    counts = Counter(
        pair
        for hit in reply.hits[:FACET_DEPTH]
        for pair in {(value.field, _format_term(value.term)) for value in list_field_values(hit, query.facets)}
    )
    facets: dict[str, dict[str, int]] = {field: {} for field in query.facets}
    for (field, value), count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        facets[field][value] = count
    return replace(reply, hits=reply.hits[query.offset : query.offset + query.limit], facets=facets)


def _format_term(term: str) -> str:
    """Return the canonical JSON `term` as an object key: a string without its quotes, and other values unchanged."""
    return str(json.loads(term)) if term.startswith('"') else term
