"""Properties of reversible metadata patches."""

import json
from functools import reduce

from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike.domain.metadata import apply_merge_patch
from lookalike.domain.patch_layers import PatchLayer, get_visible_metadata, replace_layer

KEYS = st.sampled_from(["a", "b", "a.b"])
VALUES = st.recursive(
    st.sampled_from([None, 1, True, "x", [1]]), lambda values: st.dictionaries(KEYS, values), max_leaves=4
)
OBJECTS = st.dictionaries(KEYS, VALUES)


def set_patch(state, watch, patch):
    layer = None if patch is None else PatchLayer(watch=watch, token="t", patch=json.dumps(patch))
    return replace_layer(*state, watch, layer)


def encode_json(value):
    return json.dumps(value, sort_keys=True)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(OBJECTS, st.lists(st.tuples(st.sampled_from("123"), st.none() | OBJECTS), max_size=6))
def test_any_order_of_changes_equals_the_remaining_patches_in_watch_order(metadata, changes):
    state, patches = (metadata, []), {}
    for watch, patch in changes:
        state, patches[watch] = set_patch(state, watch, patch), patch
        expected = reduce(apply_merge_patch, [patches[key] or {} for key in sorted(patches)], metadata)
        assert encode_json(state[0]) == encode_json(expected)
        assert encode_json(get_visible_metadata(*state, "1")) == encode_json(metadata)


def test_later_edits_are_neither_reverted_nor_overwritten():
    state = set_patch(({"size": 1}, []), "1", {"flag": 1, "tags": {"dog": True}, "size": None})
    metadata, layers = set_patch(state, "2", {"flag": 2})
    state = metadata | {"flag": 1, "tags": {"dog": True, "cat": True}}, layers
    state = set_patch(state, "3", {"other": 1})
    assert state[0] == {"flag": 1, "tags": {"dog": True, "cat": True}, "other": 1}
    for watch in "123":
        state = set_patch(state, watch, None)
    assert state == ({"flag": 1, "tags": {"cat": True}, "size": 1}, [])
