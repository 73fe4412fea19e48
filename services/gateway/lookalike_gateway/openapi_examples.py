"""The values that the manual prefills.

Each example runs as it stands, in the order of the manual but with the deletions last. None makes the server fetch
anything, and none changes a collection other than `example`. A value that only the reader can know, such as a URL or
a job's id, is left blank or is a placeholder in angle brackets.
"""

from typing import Any

COLLECTION, IMAGE_ID = "example", "shoes/red.jpg"
PATH_EXAMPLES = {"name": COLLECTION, "image_id": IMAGE_ID, "watch": "red-shoes"}

_LISTED_IMAGE = {"id": "shoes/old.jpg", "updated_at": "2026-01-01T00:00:00Z"}
_FILE_HASH = "<the image's sha256>"

JSON_EXAMPLES: dict[str, Any] = {
    "create_collection": {},
    "reindex_collection": {},
    "retry_images": {},
    "patch_image": {"metadata": {"brand": "acme", "price": 59}},
    "patch_images": {"ids": [IMAGE_ID], "metadata": {"sale": True}},
    "delete_images": {"ids": ["shoes/old.jpg"]},
    "update_synced_images": {"images": [{"id": IMAGE_ID, "metadata": {"stock": 3}, "merge_metadata": True}]},
    "rename_images": {"owner": "example", "images": [_LISTED_IMAGE | {"new_id": "shoes/new.jpg", "origin": "example"}]},
    "prune_images": {"owner": "example", "images": [_LISTED_IMAGE]},
    "scan_source": {},
    "search": {"id": IMAGE_ID, "limit": 10},
    "search_many": {"queries": [{"id": IMAGE_ID}, {"id": IMAGE_ID, "filter": {"price": {"lt": 80}}}]},
    "put_watch": {"query": {"positive": [IMAGE_ID]}},
    "review_match": {"status": "confirmed"},
    "create_key": {"role": "search", "collection": COLLECTION, "name": "example"},
}
"""JSON bodies, by operation id."""

JSON_TEMPLATES: dict[str, Any] = {
    "add_images": {"images": [{"id": "shoes/blue.jpg", "url": "<the image's URL>", "metadata": {"price": 79}}]},
    "put_source": {"path": "<a directory on the server>", "interval_s": 300},
    "delete_duplicates": {
        "keep": {"id": IMAGE_ID, "sha256": _FILE_HASH},
        "images": [{"id": "shoes/red copy.jpg", "sha256": _FILE_HASH}],
        "dry_run": True,
    },
    "sign_in": {"code": "<a code from POST /v1/sign-in-codes>"},
    "create_webhook": {"url": "<your receiver's URL>", "collection": COLLECTION},
}
"""The JSON bodies that need a value from the reader, by operation id. The manual sends none with a placeholder."""

FORM_EXAMPLES: dict[str, Any] = {
    "add_images": {"images": "", "metadata": '{"brand": "acme"}', "encoding": "utf-8"},
    "search": {"query": '{"limit": 10}'},
}
"""The text fields of multipart bodies, by operation id."""


def add_examples(media_object: dict[str, Any], operation_id: str, media_type: str) -> None:
    """Add the example or the template of the operation's request body, if it has one, to `media_object`."""
    if media_type == "application/json" and operation_id in JSON_TEMPLATES:
        summary = "Template: fill in the values in angle brackets"
        media_object["examples"] = {"template": {"summary": summary, "value": JSON_TEMPLATES[operation_id]}}
    elif media_type == "application/json" and operation_id in JSON_EXAMPLES:
        media_object["example"] = JSON_EXAMPLES[operation_id]
    elif media_type == "multipart/form-data" and operation_id in FORM_EXAMPLES:
        # Swagger UI prefills a form from the schemas of its fields, and ignores the example of the media type.
        properties = media_object["schema"]["properties"]
        fields = {name: properties[name] | {"examples": [value]} for name, value in FORM_EXAMPLES[operation_id].items()}
        media_object["schema"] = media_object["schema"] | {"properties": properties | fields}
