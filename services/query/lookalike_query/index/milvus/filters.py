"""Compiles filters to Milvus expressions, and encodes the attributes that those read.

An expression selects a superset of the matching images, which `create_predicate` narrows. The two differ only for a
range on a field with several values, and for metadata that exceeds Milvus's limits. A user's text appears in an
expression only as a hash or as hexadecimal digits.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b
from typing import Any

from lookalike.domain.filters import AllOf, AnyOf, Between, Exists, FieldValue, Filter, IdIn, IdPrefix, Not, OneOf

type Predicate = Callable[[str, Sequence[FieldValue]], bool]
"""Returns whether the image with an id and field values matches."""

MAX_TERMS = 4096
"""Milvus's limit on the length of an array."""
MAX_BOUNDS = 1300
"""This many keys of 23 bytes with values of 20 fit in the 65,536 bytes of a JSON field."""
ALWAYS, NEVER = "batch > 0", "batch < 0"


def hash_text(*parts: str) -> int:
    """Return a 63-bit hash of `parts`."""
    return int.from_bytes(blake2b(ascii(parts).encode(), digest_size=8).digest()) >> 1


def encode_id(image_id: str) -> str:
    """Return `image_id` as hexadecimal digits, which preserve prefixes and need no escaping."""
    return image_id.encode(errors="surrogatepass").hex()


def decode_id(encoded_id: str) -> str:
    return bytes.fromhex(encoded_id).decode(errors="surrogatepass")


def format_id_list(image_ids: Iterable[str]) -> str:
    """Return the list literal of the encoded `image_ids`."""
    return "[" + ", ".join(f'"{encode_id(image_id)}"' for image_id in image_ids) + "]"


def encode_attributes(field_values: Sequence[FieldValue]) -> dict[str, Any]:
    """Return the `terms`, `bounds` and `is_oversized` fields of an image. An oversized one passes every expression."""
    terms: set[int] = set()
    bounds: dict[str, int] = {}
    for value in field_values:
        terms |= {hash_text("exists", value.field), hash_text("term", value.field, value.term)}
        for kind, number in (("number", value.number), ("time", value.time)):
            if number is not None:
                terms.add(range_hash := hash_text(kind, value.field))
                ordinal, min_key, max_key = _to_ordinal(number), f"min{range_hash:x}", f"max{range_hash:x}"
                bounds[min_key] = min(bounds.get(min_key, ordinal), ordinal)
                bounds[max_key] = max(bounds.get(max_key, ordinal), ordinal)
    if len(terms) > MAX_TERMS or len(bounds) > MAX_BOUNDS:
        return {"terms": [], "bounds": {}, "is_oversized": True}
    return {"terms": sorted(terms), "bounds": bounds, "is_oversized": False}


def compile_filter(image_filter: Filter) -> str:
    """Return an expression that is true for at least the entities of the images that match `image_filter`."""
    return f"is_oversized == true or ({_compile_node(image_filter, is_negated=False)})"


def join_expressions(operator: str, expressions: Iterable[str]) -> str:
    """Return the `and` or the `or` of `expressions`."""
    return f" {operator} ".join(f"({expression})" for expression in expressions) or (
        ALWAYS if operator == "and" else NEVER
    )


def _compile_node(node: Filter, *, is_negated: bool) -> str:
    """Negation is moved to the leaves, because Milvus versions disagree on the negation of a missing JSON key."""
    match node:
        case Not(operand):
            return _compile_node(operand, is_negated=not is_negated)
        case AllOf(operands) | AnyOf(operands):
            operator = "and" if isinstance(node, AllOf) != is_negated else "or"
            return join_expressions(operator, (_compile_node(operand, is_negated=is_negated) for operand in operands))
        case Between():
            return _compile_range(node, is_negated=is_negated)
        case IdIn(ids):
            expression = f"image_id in {format_id_list(ids)}" if ids else NEVER
        case IdPrefix(prefix):
            expression = f'image_id like "{encode_id(prefix)}%"' if prefix else ALWAYS
        case Exists(field):
            expression = f"array_contains(terms, {hash_text('exists', field)})"
        case OneOf(field, terms):
            term_hashes = [hash_text("term", field, term) for term in terms]
            expression = f"array_contains_any(terms, {term_hashes})" if terms else NEVER
    return f"not ({expression})" if is_negated else expression


def _compile_range(node: Between, *, is_negated: bool) -> str:
    """Compare the field's least and greatest value, which decide the condition if there is no value between them."""
    range_hash, low, high = hash_text(node.kind, node.field), _to_ordinal(node.low), _to_ordinal(node.high)
    minimum, maximum = f'bounds["min{range_hash:x}"]', f'bounds["max{range_hash:x}"]'
    if not is_negated:
        return f"{maximum} >= {low} and {minimum} <= {high}"
    is_outside = join_expressions("and", (f"{bound} < {low} or {bound} > {high}" for bound in (minimum, maximum)))
    return join_expressions("or", [f"not (array_contains(terms, {range_hash}))", is_outside])


def _to_ordinal(number: float) -> int:
    """Return an int64 that sorts as `number` does. Milvus has no literal for infinity."""
    magnitude: int = struct.unpack("q", struct.pack("d", abs(number)))[0]
    return -magnitude if number < 0 else magnitude


def create_predicate(node: Filter) -> Predicate:
    """Return the function that evaluates `node` exactly."""
    match node:
        case Not(operand):
            predicate = create_predicate(operand)
            return lambda image_id, values: not predicate(image_id, values)
        case AllOf(operands) | AnyOf(operands):
            predicates, combine = list(map(create_predicate, operands)), all if isinstance(node, AllOf) else any
            return lambda image_id, values: combine(predicate(image_id, values) for predicate in predicates)
        case IdIn(ids):
            id_set = frozenset(ids)
            return lambda image_id, _: image_id in id_set
        case IdPrefix(prefix):
            return lambda image_id, _: image_id.startswith(prefix)
        case Exists(field):
            return lambda _, values: any(value.field == field for value in values)
        case OneOf(field, terms):
            term_set = frozenset(terms)
            return lambda _, values: any(value.field == field and value.term in term_set for value in values)
        case Between(field, kind, low, high):
            return lambda _, values: any(
                value.field == field and (number := getattr(value, kind)) is not None and low <= number <= high
                for value in values
            )
