"""Hypothesis strategies for metadata and filters, and a reference implementation of filter matching."""

import pytest
from hypothesis import strategies as st

from lookalike.domain.filters import (
    AllOf,
    AnyOf,
    Between,
    Exists,
    IdIn,
    IdPrefix,
    Not,
    OneOf,
    flatten_file_fields,
    flatten_metadata,
)

DATES = ["2024-05-01", "2024-05-01T09:30:00Z", "2025-01-01"]
VALUES = ["red", "Red", "1", "", "写真", 1, 1.0, 2.5, -3, 2**70, True, False, *DATES]
IMAGE_IDS = ["a", "ab", "shoes/", "shoes/red/1.jpg", "shoes/red/2.jpg", "shoes/rex", "写真/猫.png", "写真/犬.png", "z"]

values = st.sampled_from(VALUES)
fields = st.sampled_from(["a", "b", "a.b"])
metadata = st.dictionaries(fields, st.none() | values | st.lists(values, max_size=3) | st.dictionaries(fields, values))
spoofed_fields = st.sampled_from([{}, {"$width": 640, "$camera": "X100", "$taken_at": DATES[0], "$format": "png"}])
metadata = st.builds(dict.__or__, metadata, spoofed_fields)
bounds = st.sampled_from(["gt", "gte", "lt", "lte"])
conditions = st.one_of(
    values,
    st.fixed_dictionaries({"in": st.lists(values, max_size=20)}),
    st.fixed_dictionaries({"exists": st.booleans()}),
    st.fixed_dictionaries({"not": values}),
    st.dictionaries(bounds, st.sampled_from([-3, 1, 2.5]), min_size=1),
    st.dictionaries(bounds, st.sampled_from(DATES), min_size=1),
)
prefixes = st.builds(lambda image_id, end: (image_id + "\nz")[:end], st.sampled_from(IMAGE_IDS), st.integers(0, 18))
simple_filters = st.dictionaries(fields, conditions, min_size=1, max_size=2) | prefixes.map(
    lambda text: {"$id": {"prefix": text}}
)
simple_filters |= st.lists(st.sampled_from(IMAGE_IDS)).map(lambda image_ids: {"$id": {"in": image_ids}})

FILE_VALUES = {
    "taken_at": [
        "2024-05-01T00:00:00+14:00",
        "2024-05-01T09:30:00",
        "2024-05-01T23:59:59-08:00",
        "1970-01-01T00:00:00",
    ],
    "camera": ["X100", "写真", "1"],
    "format": ["jpeg", "png"],
    "width": [1, 640],
    "height": [1, 480],
    "sha256": ["a" * 64, "1" * 64],
}
file_values = {name: st.sampled_from(choices) for name, choices in FILE_VALUES.items()}
_size_and_hash = {name: file_values[name] for name in ("width", "height", "sha256")}
# The first alternative is an image that was indexed before EXIF was read.
file_attributes = st.fixed_dictionaries(_size_and_hash) | st.fixed_dictionaries(
    _size_and_hash | {"format": file_values["format"]},
    optional={name: file_values[name] for name in ("taken_at", "camera")},
)


def create_file_filters(name):
    """Return a strategy for the valid filters on the file field `name`."""
    operands = file_values[name]
    if name == "taken_at":
        operands |= st.sampled_from(DATES)
    elif name in ("width", "height"):
        operands |= st.sampled_from([640.0, 2.5, 2**70])
    options = [operands, st.none(), st.fixed_dictionaries({"exists": st.booleans()})]
    if name != "taken_at":
        options.append(st.fixed_dictionaries({"in": st.lists(operands, max_size=2)}))
    if name in ("taken_at", "width", "height"):
        options.append(st.dictionaries(bounds, operands, min_size=1, max_size=2))
    condition = st.one_of(options)
    return st.fixed_dictionaries({f"${name}": condition | st.fixed_dictionaries({"not": condition})})


file_filters = st.sampled_from(list(FILE_VALUES)).flatmap(create_file_filters)
filters = st.recursive(
    simple_filters | file_filters,
    lambda operands: (
        st.fixed_dictionaries({"$not": operands})
        | st.dictionaries(st.sampled_from(["$or", "$and"]), st.lists(operands, min_size=1, max_size=3), min_size=1)
    ),
    max_leaves=4,
)


def flatten_image(image_metadata, attributes):
    """Return the field values of an image. `attributes` is None if it is not searchable."""
    return flatten_metadata(image_metadata) + flatten_file_fields(attributes or {})


def matches_filter(filter_tree, image_id, field_values):
    """Return whether an image with `image_id` and the flattened metadata `field_values` matches `filter_tree`."""
    match filter_tree:
        case AllOf(operands):
            return all(matches_filter(operand, image_id, field_values) for operand in operands)
        case AnyOf(operands):
            return any(matches_filter(operand, image_id, field_values) for operand in operands)
        case Not(operand):
            return not matches_filter(operand, image_id, field_values)
        case IdIn(ids):
            return image_id in ids
        case IdPrefix(prefix):
            return image_id.startswith(prefix)
        case Exists(field):
            return any(value.field == field for value in field_values)
        case OneOf(field, terms):
            return any(value.field == field and value.term in terms for value in field_values)
        case Between(field, kind, low, high):
            numbers = [getattr(value, kind) for value in field_values if value.field == field]
            return any(number is not None and low <= number <= high for number in numbers)
    pytest.fail(f"unknown filter {filter_tree}")
