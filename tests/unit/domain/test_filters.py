"""The semantics of the filter language, on small cases."""

from functools import reduce

import pytest
from hypothesis import given, settings

from lookalike.domain.filters import flatten_metadata, parse_filter
from lookalike.errors import InvalidError
from tests.support.filter_cases import file_filters, flatten_image, matches_filter

SHOE = {"brand": "acme", "price": 80, "tags": ["red", "new"], "size": {"eu": [40, 44]}, "sold": "2024-05-01T23:30:00Z"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"brand": "acme", "price": 80.0}, True),
        ({"brand": "Acme"}, False),
        ({"price": "80"}, False),
        ({"price": {"lt": 80}}, False),
        ({"price": {"gt": 79.5, "lte": 80}}, True),
        ({"tags": "new"}, True),
        ({"tags": {"not": "new"}}, False),
        ({"tags": {"in": ["blue", "red"]}}, True),
        ({"size.eu": {"gt": 41, "lt": 43}}, False),
        ({"size": {"exists": True}, "colour": None}, True),
        ({"colour": {"not": "red"}}, True),
        ({"sold": {"lte": "2024-05-01"}}, True),
        ({"sold": {"gt": "2024-05-01"}}, False),
        ({"sold": {"gte": "2024-05-02T01:30:00+02:00"}}, True),
        ({"$id": {"prefix": "shoes/"}}, True),
        ({"$not": {"brand": "acme", "price": 1}}, True),
        ({"$or": [{"brand": "apex"}, {"price": 80}]}, True),
        ({"$or": [{"brand": "apex"}, {"price": 80, "tags": "old"}]}, False),
        ({"$or": [{"price": 80}], "brand": "apex"}, False),
        ({"$and": [{"tags": "red"}, {"tags": "new"}]}, True),
        ({"$and": [{"tags": "red"}, {"tags": "old"}]}, False),
    ],
)
def test_filter_matches_documented_semantics(source, expected):
    assert matches_filter(parse_filter(source), "shoes/red.jpg", flatten_metadata(SHOE)) == expected


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ({"tags": ["red"]}, "in"),
        ({"size": {"eu": 40}}, "size.eu"),
        ({"price": {"lt": "80"}}, "without quotes"),
        ({"price": {"gt": 1, "lt": "2024-05-01"}}, "all be"),
        ({"$where": "1"}, "no operator"),
        ({str(number): 1 for number in range(101)}, "100 conditions"),
        ({"$or": [{"a": 1}] * 100_000}, "100 conditions"),
        (reduce(lambda operand, _: {"$and": [operand]}, range(5000), {"a": 1}), "16 levels"),
        ({"$or": []}, "one or more"),
        ({"$and": []}, "one or more"),
        ({"$not": {"$or": []}}, "one or more"),
        ({"$or": [{"a": 1}, {}]}, "none of them empty"),
        ({"$and": {"a": 1}}, "takes a list"),
        ({"$format": {"not": "jepg"}}, "jpeg, png"),
        ({"$width": {"not": "800"}}, "a number"),
        ({"$camera": {"gt": 1}}, "no range"),
        ({"$taken_at": {"not": 2024}}, "takes dates"),
        ({"$taken_at": {"not": "2024:05:01"}}, "dates such as"),
        ({"$taken_at": {"in": ["2024-05-01"]}}, "cannot use `in`"),
    ],
)
def test_ambiguous_filter_is_rejected_with_remedy(source, expected_message):
    with pytest.raises(InvalidError, match=expected_message):
        parse_filter(source)


PHOTO = {"taken_at": "2022-02-15T23:30:00-08:00", "format": "jpeg", "width": 640, "height": 480, "sha256": "ab"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"$taken_at": "2022-02-15"}, True),
        ({"$taken_at": "2022-02-16"}, False),
        ({"$taken_at": PHOTO["taken_at"]}, True),
        ({"$taken_at": {"gt": "2022-02-15T23:00:00", "lt": "2022-02-16T00:00:00Z"}}, True),
        ({"$taken_at": {"not": "2022-02-15"}}, False),
        ({"$camera": None, "$format": "JPG", "$sha256": "AB"}, True),
        ({"$camera": {"not": "X100"}}, True),
        ({"$camera": "X100"}, False),
        ({"$width": {"in": [640, "640"]}, "$height": {"lt": 481}}, True),
        ({"$width": 1}, False),
    ],
)
def test_file_filter_compares_local_time_and_ignores_metadata_of_the_same_name(source, expected):
    field_values = flatten_image({"$camera": "X100", "$width": 1, "$taken_at": "2022-02-16"}, PHOTO)
    assert matches_filter(parse_filter(source), "a", field_values) == expected


@settings(max_examples=100, derandomize=True, deadline=None)
@given(source=file_filters)
def test_unread_file_field_satisfies_neither_a_condition_nor_its_negation(source):
    def count_matches(attributes):
        field_values = flatten_image({}, attributes)
        return sum(matches_filter(parse_filter(variant), "a", field_values) for variant in (source, {"$not": source}))

    old_attributes = {name: PHOTO[name] for name in ("width", "height", "sha256")}
    is_stored_in_old_records = next(iter(source)).removeprefix("$") in old_attributes
    assert (count_matches(None), count_matches(old_attributes), count_matches(PHOTO)) == (
        0,
        is_stored_in_old_records,
        1,
    )
