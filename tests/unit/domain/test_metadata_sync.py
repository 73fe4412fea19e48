"""The three-way merge of a sync's metadata, against a model that records the last writer of each value."""

from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike.domain.metadata import apply_merge_patch
from lookalike.domain.metadata_sync import MetadataMerge

PATHS = st.sampled_from([("a",), ("b",), ("c", "x"), ("c", "y")])
STEPS = st.tuples(st.sampled_from(["sync", "user"]), st.dictionaries(PATHS, st.integers(0, 2)), st.sets(PATHS))


def build_object(values_by_path):
    metadata = {}
    for path, value in values_by_path.items():
        metadata = apply_merge_patch(metadata, {path[0]: {path[1]: value} if path[1:] else value})
    return metadata


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(STEPS, max_size=6))
def test_sync_removes_only_values_that_it_wrote(steps):
    stored, base_digests, expected = {}, set(), {}
    for writer, numbers, empty_paths in steps:
        values = {path: f"{writer} {number}" for path, number in numbers.items()}
        if writer == "user":
            stored = apply_merge_patch(stored, build_object(values))
        else:
            merge = MetadataMerge(build_object(values), [path[0] for path in empty_paths], "owner")
            stored = merge.apply_to(stored, base_digests)
            base_digests = set(merge.create_base(stored, base_digests).leaf_digests)
            assert merge.apply_to(stored, base_digests) == stored
            scope = {path[0] for path in (*values, *empty_paths)}
            expected = {path: value for path, value in expected.items() if path[0] not in scope or "user" in value}
        expected |= values
        assert stored == build_object(expected)


def test_empty_field_keeps_value_that_another_owner_wrote():
    base = MetadataMerge({"price": 1}, [], "first").create_base({"price": 1}, ())
    assert MetadataMerge({}, ["price"], "second").apply_to({"price": 1}, base.leaf_digests) == {"price": 1}
