"""Compiles a parsed filter to a MongoDB query on image records."""

import json
import re

from lookalike.domain.file_fields import FILE_FIELDS, TAKEN_AT
from lookalike.domain.filters import AllOf, AnyOf, Between, Exists, Filter, IdIn, IdPrefix, Not, OneOf, flatten_metadata
from lookalike.domain.records import Document


def build_field_documents(metadata: str) -> list[Document]:
    """Return the value of an image's `facts` field for the JSON text `metadata`."""
    return [
        {name: value for name, value in field_value._asdict().items() if value is not None}
        for field_value in flatten_metadata(json.loads(metadata))
    ]


def get_file_field_path(field: str) -> str:
    """Return the path, in an image's document, of the value by which the file `field` is compared."""
    return "live.local_time" if field == TAKEN_AT else f"live.{field.removeprefix('$')}"


def compile_filter(tree: Filter) -> Document:
    """Return the query that selects the images that match `tree`."""
    match tree:
        case OneOf(field, terms) if field in FILE_FIELDS:
            values = [json.loads(term, parse_int=float) for term in terms]  # BSON has no integer above 64 bits.
            return {get_file_field_path(field): {"$in": values}}
        case Between(field, _, low, high) if field in FILE_FIELDS:
            return {get_file_field_path(field): {"$gte": low, "$lte": high}}
        case Exists(field) if field in FILE_FIELDS:
            return {get_file_field_path(field): {"$exists": True}}
        case OneOf(field, terms):
            return {"facts": {"$elemMatch": {"field": field, "term": {"$in": list(terms)}}}}
        case Between(field, kind, low, high):
            range_match = {"$elemMatch": {"field": field, kind: {"$gte": low, "$lte": high}}}
            # MongoDB uses a partial index only for a query that repeats its condition.
            return {"facts": range_match, f"facts.{kind}": {"$exists": True}}
        case Exists(field):
            return {"facts.field": field}
        case IdPrefix(prefix):
            # No id contains NUL, and MongoDB rejects a pattern that does.
            return {"id": {"$in": []} if "\0" in prefix else {"$gte": prefix, "$regex": f"^{re.escape(prefix)}"}}
        case IdIn(ids):
            return {"id": {"$in": list(ids)}}
        case Not(operand):
            return {"$nor": [compile_filter(operand)]}
        case AllOf(operands):
            return {"$and": [compile_filter(operand) for operand in operands]} if operands else {}
        case AnyOf(operands):
            return {"$or": [compile_filter(operand) for operand in operands]} if operands else {"id": {"$in": []}}
