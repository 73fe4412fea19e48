"""Validation and merging of image metadata, which is stored as JSON text so that any key is safe."""

import json
from collections.abc import Mapping
from typing import Any

from lookalike.domain.filters import flatten_metadata
from lookalike.errors import InvalidError, TooLargeError
from lookalike.models import JsonObject, Patched
from lookalike.settings import Settings

MAX_FIELD_LENGTH = 200
MAX_DEPTH = 16
MAX_PATCH_ERRORS = 1000


def encode_metadata(metadata: Mapping[str, Any], settings: Settings) -> str:
    """Return `metadata` as compact JSON. Raise InvalidError or TooLargeError if it exceeds a limit."""
    try:
        text = json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        size = len(text.encode())
    except ValueError as error:
        raise InvalidError("Metadata cannot hold NaN, infinity or half of a surrogate pair: JSON has none.") from error
    if size > settings.max_metadata_kb * 1000:
        raise TooLargeError(
            f"The metadata is {size / 1000:,.1f} kB, over the limit of {settings.max_metadata_kb:g} kB "
            "(LOOKALIKE_MAX_METADATA_KB)."
        )
    if _measure_depth(metadata) > MAX_DEPTH:
        raise InvalidError(f"The metadata is nested more than {MAX_DEPTH} deep. Flatten it.")
    for field_value in flatten_metadata(metadata):
        if len(field_value.field) > MAX_FIELD_LENGTH:
            raise InvalidError(
                f"The metadata field `{field_value.field[:40]}…` is over {MAX_FIELD_LENGTH} characters long."
            )
    return text


def _measure_depth(value: object) -> int:
    if isinstance(value, Mapping):
        value = list(value.values())
    return 1 + max(map(_measure_depth, value), default=0) if isinstance(value, list) else 0


def apply_merge_patch(target: Any, patch: Any) -> Any:
    """Return `target` with the RFC 7396 `patch` applied: objects merge, null removes, other values replace."""
    if not isinstance(patch, Mapping):
        return patch
    merged = dict(target) if isinstance(target, Mapping) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = apply_merge_patch(merged.get(key), value)
    return merged


def add_patch_results(first: Patched, second: Patched) -> Patched:
    """Return the combined result of two batches of one bulk patch."""
    return Patched(
        matched=first.matched + second.matched,
        patched=first.patched + second.patched,
        failed=first.failed + second.failed,
        errors=[*first.errors, *second.errors][:MAX_PATCH_ERRORS],
    )


def merge_metadata(
    kept: Mapping[str, Any], other: Mapping[str, Any], prefix: str = ""
) -> tuple[dict[str, Any], list[tuple[str, Any, Any]]]:
    """Return `kept` with the fields of `other` that it lacks, and the values of `other` that do not fit.

    Nested objects are merged. Each conflict is (dotted field name after `prefix`, other value, kept value).
    """
    merged, conflicts = dict(kept), []
    for key, value in other.items():
        kept_value = merged.get(key)
        if isinstance(value, Mapping) and isinstance(kept_value, Mapping):
            merged[key], nested_conflicts = merge_metadata(kept_value, value, f"{prefix}{key}.")
            conflicts += nested_conflicts
        elif kept_value is None:
            merged[key] = value
        # Python's equality alone would treat `true` as 1.
        elif value is not None and json.dumps(value, sort_keys=True) != json.dumps(kept_value, sort_keys=True):
            conflicts.append((f"{prefix}{key}", value, kept_value))
    return merged, conflicts


def create_merge_patch(old: JsonObject, new: JsonObject) -> JsonObject:
    """Return the RFC 7396 patch that turns `old` into `new`. A null value counts as absent."""
    patch: JsonObject = {}
    for key in old | new:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            if nested_patch := create_merge_patch(before, after):
                patch[key] = nested_patch
        elif json.dumps(before) != json.dumps(after):  # In Python, True == 1.
            patch[key] = after
    return patch
