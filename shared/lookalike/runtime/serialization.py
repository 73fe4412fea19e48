"""MessagePack serialization with extensions for arrays, tuples and registered dataclasses. It never uses pickle."""

from dataclasses import fields, is_dataclass
from typing import Any

import msgpack
import numpy as np

from lookalike.descriptors.base import Features
from lookalike.models import Query
from lookalike.ranking.corpus import Example

# MessagePack extension codes. `_ARRAY` is part of the stored format.
_ARRAY, _QUERY, _RECORD, _TUPLE = range(4)
_RECORD_TYPES: dict[str, Any] = {record_type.__name__: record_type for record_type in (Example, Features)}


def register_record_type[T](record_type: type[T]) -> type[T]:
    """Class decorator that permits `deserialize_value` to construct the dataclass `record_type`."""
    _RECORD_TYPES[record_type.__name__] = record_type
    return record_type


def serialize_value(value: object) -> bytes:
    """Return `value` as MessagePack. It may contain arrays, tuples, a `Query` and registered dataclasses."""
    packed: bytes = msgpack.packb(value, default=_encode_extension, strict_types=True)
    return packed


def deserialize_value(data: bytes) -> Any:
    """Return the value that `serialize_value` encoded as `data`. Arrays are read-only."""
    return msgpack.unpackb(data, ext_hook=_decode_extension)


def _encode_extension(value: object) -> object:
    match value:
        case np.ndarray():
            return msgpack.ExtType(_ARRAY, serialize_value([value.dtype.str, list(value.shape), value.tobytes()]))
        case np.generic():
            return value.item()
        case tuple():
            return msgpack.ExtType(_TUPLE, serialize_value(list(value)))
        case Query():
            return msgpack.ExtType(_QUERY, value.model_dump_json(exclude_defaults=True).encode())
        case _ if is_dataclass(value):
            values = [getattr(value, field.name) for field in fields(value)]
            return msgpack.ExtType(_RECORD, serialize_value([type(value).__name__, *values]))
    raise TypeError(f"A message cannot carry a {type(value).__name__}.")


def _decode_extension(code: int, data: bytes) -> object:
    if code == _QUERY:
        return Query.model_validate_json(data)
    parts = deserialize_value(data)
    if code == _ARRAY:
        dtype, shape, content = parts
        return np.frombuffer(content, dtype).reshape(shape)
    return tuple(parts) if code == _TUPLE else _RECORD_TYPES[parts[0]](*parts[1:])
