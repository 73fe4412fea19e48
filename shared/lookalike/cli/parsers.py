"""Parsers for the command-line syntax of filters, metadata, boxes and labels."""

import json
import re
from collections.abc import Sequence
from typing import Any

from lookalike.cli.options import parse_json_object
from lookalike.errors import InvalidError

_OPERATORS = {"!=": "not", "<=": "lte", ">=": "gte", "<": "lt", ">": "gt"}
_NUMBER_PATTERN = r"\s*(-?\d+(?:\.\d+)?)\s*"
_BOX_PATTERN = ",".join([_NUMBER_PATTERN] * 4)


def parse_filter_options(expressions: Sequence[str] | None) -> dict[str, Any] | None:
    """Combine the `--filter` values into one filter that requires all of them, or return None if there are none."""
    combined_filter: dict[str, Any] = {}
    for expression in expressions or ():
        for field, condition in _parse_condition(expression).items():
            existing_condition = combined_filter.setdefault(field, condition)
            if existing_condition is condition:
                continue
            if field in ("$not", "$or", "$and"):
                combined_filter = {"$and": [combined_filter, {field: condition}]}
                continue
            can_merge = (
                isinstance(existing_condition, dict)
                and isinstance(condition, dict)
                and not existing_condition.keys() & condition.keys()
            )
            if not can_merge:
                raise InvalidError(
                    f"Two filters on {field!r} cannot be combined. "
                    f"""For any of several values, write '{{"{field}": {{"in": ["a", "b"]}}}}'."""
                )
            combined_filter[field] = existing_condition | condition
    return combined_filter if expressions else None


def _parse_condition(text: str) -> dict[str, Any]:
    """Parse one filter expression: a JSON object, or FIELD OPERATOR VALUE."""
    if text.lstrip().startswith("{"):
        return parse_json_object(text, "The filter")
    match = re.fullmatch(r"\s*([^=!<>]+?)\s*(!=|<=|>=|<|>|==?)\s*(.+)", text)
    if not match:
        raise InvalidError(f"The filter {text!r} cannot be parsed. Write it like brand=acme or 'price<80', or as JSON.")
    field, operator, value = match[1], match[2], _parse_value(match[3])
    if operator in _OPERATORS and operator != "!=":
        return {field: {_OPERATORS[operator]: value}}
    # Shell arguments do not distinguish 42 from "42", and a field of codes may contain either.
    equality_condition = {"in": [value, match[3]]} if isinstance(value, int | float) else value
    return {field: {"not": equality_condition} if operator == "!=" else equality_condition}


def parse_metadata_options(expressions: Sequence[str] | None) -> dict[str, Any] | None:
    """Merge FIELD=VALUE pairs and JSON objects into one dict, or return None if there are none."""
    metadata: dict[str, Any] = {}
    for expression in expressions or ():
        field, operator, value = expression.partition("=")
        if expression.lstrip().startswith("{"):
            metadata |= parse_json_object(expression, "The metadata")
        elif field and operator:
            metadata[field] = _parse_value(value)
        else:
            raise InvalidError(f"The metadata {expression!r} cannot be parsed. Write it like brand=acme, or as JSON.")
    return metadata if expressions else None


def _parse_value(text: str) -> Any:
    """Parse `text` as JSON, or return it unchanged. Codes such as 007, 12e3 and very long numbers stay strings."""
    if re.fullmatch(r'-?(0|[1-9]\d{0,14})(\.\d+)?|true|false|null|".*"|\[.*\]', text):
        try:
            return json.loads(text)
        except ValueError:
            pass
    return text


def parse_box(text: str | None) -> list[float] | None:
    """Parse X,Y,WIDTH,HEIGHT into four floats."""
    if text is None:
        return None
    if not (match := re.fullmatch(_BOX_PATTERN, text)):
        raise InvalidError(
            f"The box {text!r} cannot be parsed. Specify X,Y,WIDTH,HEIGHT in pixels, like 40,10,200,120."
        )
    return [float(number) for number in match.groups()]


def parse_label(text: str) -> str | tuple[str, list[float]] | tuple[str, list[float] | None, int]:
    """Parse ID, optionally followed by @frame=N and then by @X,Y,WIDTH,HEIGHT, into a label for `Client.search`."""
    box_match = re.fullmatch(f"(.+)@{_BOX_PATTERN}", text)
    text, box = (box_match[1], [float(number) for number in box_match.groups()[1:]]) if box_match else (text, None)
    if frame_match := re.fullmatch(r"(.+)@frame=(\d{1,9})", text):
        return frame_match[1], box, int(frame_match[2])
    return (text, box) if box else text
