"""Properties of `merge_metadata`."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike.domain.metadata import merge_metadata

KEYS = st.sampled_from("abc")
VALUES = st.recursive(
    st.sampled_from([0, 1, True, "x", [1]]), lambda values: st.dictionaries(KEYS, values), max_leaves=6
)


def flatten_values(value, field=""):
    """Return the (dotted field name, JSON text) pairs of the leaves of `value`."""
    if not isinstance(value, dict):
        return {(field, json.dumps(value))}
    return {pair for key, item in value.items() for pair in flatten_values(item, f"{field}.{key}".lstrip("."))}


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, VALUES), st.dictionaries(KEYS, VALUES))
def test_merge_metadata_keeps_or_reports_every_value(target, source):
    merged, conflicts = merge_metadata(target, source)
    conflicting_values = {pair for field, value, _ in conflicts for pair in flatten_values(value, field)}
    assert flatten_values(target) <= flatten_values(merged)
    assert flatten_values(source) <= flatten_values(merged) | conflicting_values
