"""Facet counts."""

import json

from lookalike.messaging.messages import Reply
from lookalike.models import Query
from lookalike_query.search.facets import add_facets, widen_query


def test_facets_count_each_of_first_thousand_results_once_even_for_a_later_page():
    query = Query(facets=["size", "box"], offset=1100, limit=2)
    metadata = json.dumps({"size": [42, 42.0, "42"], "box": {"width": 1}})
    hits = [{"id": index, "metadata": metadata} for index in range(widen_query(query).limit)]
    reply = add_facets(Reply(hits), query)
    assert reply.facets == {"size": {"42": 1000}, "box": {}}
    assert [hit["id"] for hit in reply.hits] == [1100, 1101]
