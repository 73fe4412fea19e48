"""Generates the OpenAPI document from the operations and their pydantic models."""

import inspect
import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from lookalike.models import Problem
from lookalike_gateway.openapi_examples import COLLECTION, PATH_EXAMPLES, add_examples
from lookalike_gateway.routing import Operation

REF_TEMPLATE = "#/components/schemas/{model}"
LEADING_TAGS = ("Collections", "Uploads")
"""The manual starts with these, because the other examples need a collection with an image."""
API_DESCRIPTION = (
    "Search images by example, by region and by relevance feedback. Send a key as `Authorization: Bearer KEY`. "
    "Percent-encode image ids in paths. Errors are RFC 9457 problem documents, whose `detail` gives the remedy.\n\n"
    f"The examples use the collection `{COLLECTION}`: create it, then add an image with `PUT …/images/{{image_id}}`. "
    "A blank field, or a placeholder in angle brackets, needs a value of your own."
)


def build_openapi_document(operations: Sequence[Operation]) -> dict[str, Any]:
    """Return the OpenAPI 3.1 document that describes `operations`."""
    models: dict[type[BaseModel], None] = {}
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _build_operation_object(operation, models)
    _, schemas = models_json_schema([(model, "validation") for model in models], ref_template=REF_TEMPLATE)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Lookalike", "version": version("lookalike"), "description": API_DESCRIPTION},
        "tags": [{"name": tag} for tag in dict.fromkeys([*LEADING_TAGS, *(operation.tag for operation in operations)])],
        "paths": paths,
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _is_model(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseModel)


def _build_operation_object(operation: Operation, models: dict[type[BaseModel], None]) -> dict[str, Any]:
    """Return the OpenAPI Operation Object for `operation`, and add each model that it references to `models`."""

    def build_content(schemas: Mapping[str, Any]) -> dict[str, Any]:
        """Return the `content` field for `schemas`, which maps each media type to a model or a JSON schema."""
        models.update(dict.fromkeys(filter(_is_model, schemas.values())))
        references = {
            media_type: {"$ref": REF_TEMPLATE.format(model=schema.__name__)} if _is_model(schema) else schema
            for media_type, schema in schemas.items()
        }
        return (
            {"content": {media_type: {"schema": schema} for media_type, schema in references.items()}}
            if schemas
            else {}
        )

    def get_json_content(name: str) -> dict[str, Any]:
        """Return JSON content for the handler's annotation `name`, or no content if that is not a model."""
        return {"application/json": model} if _is_model(model := operation.annotations.get(name)) else {}

    summary, _, details = (inspect.getdoc(operation.handler) or "").partition("\n\n")
    role_description = f"Needs a key with the role `{operation.role}` or above." if operation.role else "Needs no key."
    body = build_content(operation.request_content or get_json_content("body"))
    for media_type, media_object in body.get("content", {}).items():
        add_examples(media_object, operation.handler.__name__, media_type)
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        | ({"example": PATH_EXAMPLES[name]} if name in PATH_EXAMPLES else {})
        for name in re.findall(r"\{(\w+)\}", operation.path)
    ]
    if query_model := operation.annotations.get("query"):
        models[query_model] = None
        fields = query_model.model_json_schema(ref_template=REF_TEMPLATE)["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    return {
        "operationId": operation.handler.__name__,
        "tags": [operation.tag],
        "summary": summary,
        "description": f"{details}\n\n{role_description}".strip(),
        "security": [{"key": []}] if operation.role else [],
        "parameters": parameters,
        "responses": {
            str(operation.status): {"description": HTTPStatus(operation.status).phrase}
            | build_content(operation.response_content or get_json_content("return")),
            "default": {"description": "A problem document"} | build_content({"application/problem+json": Problem}),
        },
    } | ({"requestBody": body | {"required": True}} if body else {})
