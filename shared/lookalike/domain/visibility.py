"""What a key with `filter` or `fields` can see.

A name in `fields` also covers the fields nested in it: `size` covers `size.width`, but not the reverse.
"""

from collections.abc import Collection, Mapping
from typing import Any

from lookalike.errors import NotFoundError


def create_unavailable_image_error(image_id: str) -> NotFoundError:
    """Return the one error that a restricted key gets for an image that is hidden, missing, queued or failed."""
    return NotFoundError(f"The collection has no searchable image {image_id!r}. Ids are case-sensitive.")


def is_field_visible(field: str, visible_fields: Collection[str]) -> bool:
    """Return whether the dotted name `field` is in `visible_fields`, or is nested in one of them."""
    return any(field == name or field.startswith(f"{name}.") for name in visible_fields)


def project_metadata(metadata: Mapping[str, Any], visible_fields: Collection[str], prefix: str = "") -> dict[str, Any]:
    """Return the part of `metadata` that `visible_fields` cover. `prefix` is the dotted path to `metadata`."""
    projection = {}
    for key, value in metadata.items():
        if is_field_visible(field := prefix + key, visible_fields):
            projection[key] = value
        elif nested_projection := _project_nested_values(value, visible_fields, f"{field}."):
            projection[key] = nested_projection
    return projection


def _project_nested_values(value: Any, visible_fields: Collection[str], prefix: str) -> Any:
    """Return the visible fields within the hidden `value`. The result is falsy if there are none."""
    if isinstance(value, list):
        return list(filter(None, (_project_nested_values(element, visible_fields, prefix) for element in value)))
    return project_metadata(value, visible_fields, prefix) if isinstance(value, Mapping) else None
