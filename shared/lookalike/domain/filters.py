"""The filter parser and its syntax tree, which the catalog and the index each compile.

Both evaluate flattened `FieldValue`s, never raw metadata, so that they agree and no user's text becomes an operator.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from lookalike.domain import file_fields
from lookalike.domain.file_fields import FILE_FIELDS, TAKEN_AT, normalize_format, parse_local_time
from lookalike.errors import InvalidError
from lookalike.models import MAX_ID_LENGTH

MAX_CONDITIONS = 100
MAX_FILTER_DEPTH = 16
MAX_CHOICES = 10_000
MAX_TOTAL_CHOICES = 30_000
MAX_FILTER_BYTES = 4_000_000
"""Well below the 16 MB of a MongoDB command, which may repeat a condition."""
DAY_S = 86_400
DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
RANGE_OPERATORS = frozenset({"gt", "gte", "lt", "lte"})
LIST_OPERATORS = frozenset({"$or", "$and"})

# `json.dumps` would create an encoder for each value.
_encode_json = json.JSONEncoder(ensure_ascii=False).encode


class FieldValue(NamedTuple):
    """One value of an image's metadata or file. `field` joins nested keys with dots; a list gives one per element."""

    field: str
    term: str
    """The value as canonical JSON, for equality; `{}` for an object."""
    number: float | None = None
    time: float | None = None
    """Seconds since 1970, if the value is an ISO 8601 date."""


@dataclass(frozen=True, slots=True)
class OneOf:
    """Matches if a value of `field` has one of the canonical JSON `terms`."""

    field: str
    terms: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Between:
    """Matches if a value of `field` has `low <= value <= high`, where `kind` selects its `number` or `time`."""

    field: str
    kind: Literal["number", "time"]
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Exists:
    """Matches if `field` has a value."""

    field: str


@dataclass(frozen=True, slots=True)
class IdPrefix:
    """Matches if the image id starts with `prefix`."""

    prefix: str


@dataclass(frozen=True, slots=True)
class IdIn:
    """Matches if the image id is in `ids`."""

    ids: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Not:
    """Matches if `part` does not."""

    part: Filter


@dataclass(frozen=True, slots=True)
class AllOf:
    """Matches if all `parts` match, and so matches every image if there are none."""

    parts: tuple[Filter, ...]


@dataclass(frozen=True, slots=True)
class AnyOf:
    """Matches if at least one of `parts` matches."""

    parts: tuple[Filter, ...]


type Filter = OneOf | Between | Exists | IdPrefix | IdIn | Not | AllOf | AnyOf


def flatten_metadata(metadata: Mapping[str, Any]) -> list[FieldValue]:
    """Return the distinct values in `metadata`. Null and an empty list produce none.

    A key with the name of a file field produces none either, so that it cannot pass for that field.
    """
    field_values = (field_value for field, value in metadata.items() for field_value in _flatten_value(field, value))
    return list(dict.fromkeys(field_value for field_value in field_values if field_value.field not in FILE_FIELDS))


def flatten_file_fields(attributes: Mapping[str, Any]) -> list[FieldValue]:
    """Return the values of the file fields in `attributes`, whose keys are among `FILE_ATTRIBUTES`."""
    return [
        FieldValue(
            field, encode_term(value), _parse_number(value), parse_local_time(value) if field == TAKEN_AT else None
        )
        for field in FILE_FIELDS
        if (value := attributes.get(field.removeprefix("$"))) is not None
    ]


def _flatten_value(field: str, value: Any) -> Iterator[FieldValue]:
    match value:
        case list():
            for element in value:
                yield from _flatten_value(field, element)
        case dict():
            yield FieldValue(field, "{}")
            for name, nested_value in value.items():
                yield from _flatten_value(f"{field}.{name}", nested_value)
        case str() | int() | float():
            yield FieldValue(field, encode_term(value), _parse_number(value), _parse_timestamp(value))


def encode_term(value: str | float) -> str:
    """Return `value` as canonical JSON, in which 80.0 and 80 are equal."""
    return _encode_json(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parse_number(value: object) -> float | None:
    # `float` raises OverflowError for a huge integer, but converts its text to infinity.
    return float(str(value)) if isinstance(value, int | float) and not isinstance(value, bool) else None


def _parse_timestamp(value: object, *, is_local: bool = False) -> float | None:
    """Return seconds since 1970 if `value` is an ISO 8601 date, and otherwise None.

    The default zone is UTC. With `is_local`, the zone of `value` is ignored.
    """
    if not (isinstance(value, str) and DATE_PATTERN.match(value)):
        return None
    try:
        timestamp = datetime.fromisoformat(value)
    except ValueError:
        return None
    return parse_local_time(value) if is_local else timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()


def parse_filter(source: Mapping[str, Any]) -> Filter:
    """Parse the JSON filter `source`. Raise InvalidError if it is malformed or exceeds a limit."""
    choice_count = 0
    for condition_count, (depth, list_length) in enumerate(_iterate_conditions(source, 1), 1):
        # A single list that is too long has a more specific error.
        if (choice_count := choice_count + min(list_length, MAX_CHOICES)) > MAX_TOTAL_CHOICES:
            raise InvalidError(f"The `in` lists of the filter have more than {MAX_TOTAL_CHOICES:,} values in all.")
        if condition_count > MAX_CONDITIONS:
            raise InvalidError(f"The filter has more than {MAX_CONDITIONS} conditions. Use `in` for a list of values.")
        if depth > MAX_FILTER_DEPTH:
            raise InvalidError(f"The filter is nested more than {MAX_FILTER_DEPTH} levels deep. Flatten it.")
    if len(_encode_json(source).encode(errors="replace")) > MAX_FILTER_BYTES:
        raise InvalidError(f"The filter is over the limit of {MAX_FILTER_BYTES / 1e6:g} MB as JSON.")
    return _exclude_unknown_values(_parse_clauses(source), is_negated=False)


def list_filter_fields(source: Mapping[str, Any]) -> set[str]:
    """Return the metadata fields and file fields that `source` names. `parse_filter` must have accepted it."""
    return set(_iterate_fields(_parse_clauses(source)))


def _iterate_fields(tree: Filter) -> Iterator[str]:
    match tree:
        case Not(part):
            yield from _iterate_fields(part)
        case AllOf(parts) | AnyOf(parts):
            for part in parts:
                yield from _iterate_fields(part)
        case IdIn() | IdPrefix():
            pass
        case _:
            yield tree.field


def _iterate_conditions(source: object, depth: int) -> Iterator[tuple[int, int]]:
    """Yield each key's depth and the length of its `in` list, lazily, so that an oversized filter is not traversed."""
    if isinstance(source, Mapping):
        for name, value in source.items():
            yield depth, len(value) if name == "in" and isinstance(value, list) else 0
            for operand in value[:MAX_CONDITIONS] if name in LIST_OPERATORS and isinstance(value, list) else [value]:
                yield from _iterate_conditions(operand, depth + 1)


def _exclude_unknown_values(tree: Filter, *, is_negated: bool) -> Filter:
    """Rewrite `tree` so that a file field that has not been read satisfies neither a condition nor its negation.

    This is SQL's three-valued logic. Without it, deleting the images "not taken in 2024" would delete every image that
    is queued, or was indexed before capture times were read.
    """
    match tree:
        case Not(part):
            return Not(_exclude_unknown_values(part, is_negated=not is_negated))
        case AllOf(parts) | AnyOf(parts):
            return type(tree)(tuple(_exclude_unknown_values(part, is_negated=is_negated) for part in parts))
        case OneOf(field) | Between(field) | Exists(field) if is_negated and field in FILE_FIELDS:
            # Every file has a format, which is stored together with its EXIF fields.
            marker_field = file_fields.FORMAT if field in (TAKEN_AT, file_fields.CAMERA) else field
            return AnyOf((tree, Not(Exists(marker_field))))
    return tree


def _parse_clauses(source: Mapping[str, Any]) -> Filter:
    return AllOf(tuple(_parse_clause(field, condition) for field, condition in source.items()))


def _is_valid_choice_list(values: list[Any], *allowed_types: type) -> bool:
    return len(values) <= MAX_CHOICES and all(isinstance(value, allowed_types) for value in values)


def _parse_clause(field: str, condition: Any) -> Filter:
    """Parse one top-level entry of a filter, where `field` may be an operator or a file field."""
    match field, condition:
        case "$not", dict() if condition:
            return Not(_parse_clauses(condition))
        case "$not", _:
            raise InvalidError('`$not` takes a filter, such as {"$not": {"brand": "acme"}}.')
        case "$or" | "$and", [_, *_] if all(isinstance(operand, dict) and operand for operand in condition):
            return (AnyOf if field == "$or" else AllOf)(tuple(map(_parse_clauses, condition)))
        case "$or" | "$and", _:
            raise InvalidError(
                f'`{field}` takes a list of one or more filters, none of them empty, such as [{{"brand": "acme"}}, '
                '{"sale": true}].'
            )
        case "$id", {"prefix": str(prefix), **rest} if not rest:
            # MongoDB rejects a long pattern.
            return IdPrefix(prefix) if len(prefix) <= MAX_ID_LENGTH else IdIn(())
        case "$id", str():
            return IdIn((condition,))
        case "$id", {"in": list(ids), **rest} if not rest and _is_valid_choice_list(ids, str):
            return IdIn(tuple(ids))
        case "$id", _:
            raise InvalidError('`$id` takes an id, {"in": [ids]} or {"prefix": "shoes/"}.')
        case _, _ if field.startswith("$") and field not in FILE_FIELDS:
            raise InvalidError(
                f"The filter has no operator `{field}`. The top-level operators are `$id`, `$not`, `$or` and `$and`, "
                f"and the file fields are `{'`, `'.join(FILE_FIELDS)}`."
            )
    return _parse_condition(field, condition)


def _parse_condition(field: str, condition: Any) -> Filter:
    """Parse the `condition` on `field`: null, a scalar, or an object of operators."""
    match condition:
        case None:
            return Not(Exists(field))
        case str() | int() | float() if field == TAKEN_AT:
            return _parse_range(field, {"gte": condition, "lte": condition})
        case str() | int() | float():
            return _parse_choices(field, [condition])
        case dict() if condition:
            parts = [
                _parse_operator(field, name, value) for name, value in condition.items() if name not in RANGE_OPERATORS
            ]
            if bounds := {name: value for name, value in condition.items() if name in RANGE_OPERATORS}:
                parts.append(_parse_range(field, bounds))
            return AllOf(tuple(parts))
    raise InvalidError(
        f'The filter on `{field}` needs a value or an operator. For any of several, use {{"in": [...]}}.'
    )


def _parse_operator(field: str, name: str, value: Any) -> Filter:
    """Parse the operator `name`, which is not a range operator, with its operand `value`."""
    match name, value:
        case "not", _:
            return Not(_parse_condition(field, value))
        case "exists", bool():
            return Exists(field) if value else Not(Exists(field))
        case "in", list() if _is_valid_choice_list(value, str, int, float):
            return _parse_choices(field, value)
    raise InvalidError(
        f"The filter on `{field}` cannot use `{name}` that way. The operators are `in` (up to {MAX_CHOICES:,} plain "
        f"values), `exists` (true or false), `not`, `gt`, `gte`, `lt` and `lte`. For a nested field, write "
        f"`{field}.{name}`."
    )


def _parse_choices(field: str, values: list[Any]) -> OneOf:
    """Return the condition that `field` has one of `values`."""
    if field in FILE_FIELDS:
        values = _normalize_file_values(field, values)
    return OneOf(field, tuple(map(encode_term, values)))


def _normalize_file_values(field: str, values: list[Any]) -> list[Any]:
    """Return `values` as the file `field` stores them.

    Raises InvalidError if they can never match, because the negated condition would select every image.
    """
    if field == TAKEN_AT:
        raise InvalidError(f"`{field}` cannot use `in`. Use one date, a range, or `$or`.")
    is_numeric = field in (file_fields.WIDTH, file_fields.HEIGHT)
    # The command sends `$width=800` as both 800 and "800".
    typed_values = [value for value in values if type(value) in ((int, float) if is_numeric else (str,))]
    if values and not typed_values:
        raise InvalidError(f"`{field}` takes {'a number, without quotes' if is_numeric else 'a string'}.")
    if field == file_fields.FORMAT:
        typed_values = list(map(normalize_format, typed_values))
        if unknown_formats := set(typed_values).difference(file_fields.FORMATS):
            raise InvalidError(
                f"`{field}` has no value {min(unknown_formats)!r}. Its values are {', '.join(file_fields.FORMATS)}."
            )
    return [value.lower() for value in typed_values] if field == file_fields.SHA256 else typed_values


def _parse_range(field: str, bounds: Mapping[str, Any]) -> Between:
    """Combine `bounds`, keyed by range operator, into one inclusive range. A bare date covers that entire day."""
    is_date_range = isinstance(next(iter(bounds.values())), str)
    if field in FILE_FIELDS and field not in (
        (TAKEN_AT,) if is_date_range else (file_fields.WIDTH, file_fields.HEIGHT)
    ):
        raise InvalidError(
            f"`{field}` cannot be compared with {json.dumps(next(iter(bounds.values())))}. `$taken_at` takes dates "
            'such as "2024-05-01", `$width` and `$height` take numbers, and the other file fields take no range.'
        )
    low, high = -math.inf, math.inf
    for name, bound in bounds.items():
        bound_start = bound_end = (
            _parse_timestamp(bound, is_local=field == TAKEN_AT) if is_date_range else _parse_number(bound)
        )
        if bound_start is None or bound_end is None or math.isnan(bound_start):
            raise InvalidError(
                f"The range on `{field}` cannot use {json.dumps(bound)}. Its bounds must all be numbers, without "
                'quotes, or all be dates such as "2024-05-01" or "2024-05-01T09:30:00Z".'
            )
        if is_date_range and DATE_PATTERN.fullmatch(bound):
            bound_end = math.nextafter(bound_start + DAY_S, -math.inf)
        match name:
            case "gt":
                low = max(low, math.nextafter(bound_end, math.inf))
            case "gte":
                low = max(low, bound_start)
            case "lt":
                high = min(high, math.nextafter(bound_start, -math.inf))
            case "lte":
                high = min(high, bound_end)
    return Between(field, "time" if is_date_range else "number", low, high)
