"""Idempotent creation of a collection."""

from lookalike.descriptors.registry import create_generation
from lookalike.domain.records import CollectionRecord
from lookalike.errors import ConflictError
from lookalike.methods import list_selectable_descriptors
from lookalike.models import CollectionOptions
from lookalike.storage.catalog import Catalog


def ensure_collection(catalog: Catalog, name: str, options: CollectionOptions) -> CollectionRecord:
    """Return the collection `name`, creating it with `options` if it does not exist.

    Raises ConflictError if a specified option differs from the existing collection's latest generation.
    """
    collection = catalog.collections.create_collection(name, create_generation(options))
    latest = collection.generations[-1]
    names = list_selectable_descriptors(latest.descriptors)
    if (
        options.detail not in {None, latest.detail}
        or options.model not in {None, latest.text_model}
        or set(options.descriptors or names) != set(names)
    ):
        raise ConflictError(
            f"The collection exists with the descriptors {', '.join(names)}, {latest.detail} detail and "
            f"the model {latest.text_model}. To change them, use `lookalike reindex` or "
            f"POST /v1/collections/{name}/reindex."
        )
    return collection
