"""Validation of arguments before a request is sent, so that an invalid one raises a `LookalikeError`."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from lookalike.domain.urls import strip_credentials
from lookalike.errors import InvalidError, LookalikeError, NotFoundError
from lookalike.models import Box, BoxedLabel, CollectionName, ImageId, PixelBox, parse_model

type BoxLike = Sequence[float] | Mapping[str, float] | Box | PixelBox
type Label = str | BoxedLabel | tuple[str, BoxLike] | tuple[str, BoxLike | None, int]

_get_type_adapter = cache(TypeAdapter[Any])


def build_request[ModelT: BaseModel](model: type[ModelT], /, **fields: object) -> ModelT:
    """Validate the `fields` that are not None as an instance of `model`."""
    return parse_model(model, {name: value for name, value in fields.items() if value is not None}, "The request")


def to_json_value(value: object) -> Any:
    """Convert metadata or a filter to JSON values. Dates become ISO 8601 strings."""
    try:
        # The models would send NaN as null, which removes a field.
        return json.loads(json.dumps(to_jsonable_python(value), allow_nan=False, ensure_ascii=False).encode())
    except ValueError as error:
        raise InvalidError(f"Metadata and filters must be JSON-serializable: {error}.") from None


def encode_filter(source: Mapping[str, Any] | None) -> str | None:
    """Return the filter `source` as the JSON text of a query parameter."""
    return None if source is None else json.dumps(to_json_value(source), ensure_ascii=False)


def to_list[T](values: str | Iterable[T] | None) -> list[T] | list[str] | None:
    """Convert `values` to a list. A string is one element, not a sequence of characters."""
    if values is None:
        return None
    if not isinstance(values, Iterable):
        raise InvalidError(f"Expected a string or a list, not {type(values).__name__}.")
    return [values] if isinstance(values, str) else list(values)


def validate_duration(value: float) -> float:
    """Return the duration `value` in seconds, capped at 1e9. Raises InvalidError unless it is a number >= 0."""
    if not (isinstance(value, int | float) and value >= 0):
        raise InvalidError(f"A duration must be a non-negative number of seconds, not {value!r}.")
    return min(value, 1e9)


def to_box(box: BoxLike | None) -> Box | None:
    """Convert a sequence (x, y, width, height), a mapping or a box model to a `Box`."""
    if box is None:
        return None
    if isinstance(box, Mapping | BaseModel):
        return build_request(Box, **dict(box))
    try:
        x, y, width, height = box
    except TypeError, ValueError:
        raise InvalidError(f"`box` must be four numbers (x, y, width, height), not {box!r}.") from None
    return build_request(Box, x=x, y=y, width=width, height=height)


def to_labels(labels: str | Iterable[Label]) -> list[object]:
    """Convert `labels` to request values. An (id, box) or (id, box, frame) tuple becomes an object."""
    return [
        dict(zip(("id", "box", "frame"), (label[0], to_box(label[1]), *label[2:]), strict=False))
        if isinstance(label, tuple) and len(label) in (2, 3)
        else label
        for label in to_list(labels) or []
    ]


def encode_id(id: str) -> str:
    """Validate `id` and percent-encode it as one URL path segment."""
    try:
        return quote(_get_type_adapter(ImageId).validate_python(id), safe="")
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InvalidError(strip_credentials(f"{id!r} cannot be an id: {cause}.")) from None


def build_path(collection: str, *segments: str) -> str:
    """Return the URL path of `collection`, followed by the percent-encoded `segments`."""
    try:
        name = _get_type_adapter(CollectionName).validate_python(collection)
    except ValidationError:
        raise InvalidError(
            f"{strip_credentials(repr(collection))} cannot name a collection. "
            "Use up to 100 of A-Z, a-z, 0-9, '.', '_' and '-', starting with a letter or a digit."
        ) from None
    return "/".join(["/v1/collections", name, *map(encode_id, segments)])


@contextmanager
def translate_read_errors(path: object) -> Iterator[None]:
    """Convert an OSError in the block to a NotFoundError or InvalidError that names `path`."""
    try:
        yield
    except OSError as error:
        error_type: type[LookalikeError] = NotFoundError if isinstance(error, FileNotFoundError) else InvalidError
        raise error_type(f"Cannot read {path}: {error.strerror or error}.") from None
