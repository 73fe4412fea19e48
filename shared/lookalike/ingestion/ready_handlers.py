"""Handlers that run in the transaction that makes images `ready`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from lookalike.domain.records import CollectionRecord, ImageRecord
from lookalike.storage.catalog import Catalog
from lookalike.storage.repositories.collections import CollectionRepository
from lookalike.storage.repositories.entries import GenerationFeatures
from lookalike.storage.repositories.webhooks import WebhookRepository


class ReadyHandler(Protocol):
    """A callable whose catalog writes commit and roll back together with the images.

    The transaction is retried after a write conflict, so a handler must have no side effects outside the catalog.
    An exception aborts the whole batch, so slow or fallible work belongs in a leased stage that the handler enqueues.
    """

    def __call__(
        self, collection: CollectionRecord, images: Sequence[ImageRecord], features: Mapping[str, GenerationFeatures], /
    ) -> None:
        """Process the non-empty `images`, whose new or replacement uploads became `ready`. A reindex makes no call.

        `features` maps each `image.key` to its features. `collection.revision` is the revision being committed.
        """


@dataclass(frozen=True, slots=True)
class ReadyEventHandler:
    """Enqueues an `image.ready` webhook event for each image."""

    webhooks: WebhookRepository

    def __call__(self, collection: CollectionRecord, images: Sequence[ImageRecord], _features: object) -> None:
        self.webhooks.enqueue_image_events(collection.name, images)


@dataclass(frozen=True, slots=True)
class IndexedCountHandler:
    """Adds the number of images to the collection's `indexed_count`."""

    collections: CollectionRepository

    def __call__(self, collection: CollectionRecord, images: Sequence[ImageRecord], _features: object) -> None:
        self.collections.add_indexed_count(collection.uid, len(images))


def create_default_handlers(catalog: Catalog) -> list[ReadyHandler]:
    """Return the handlers that every CompletionService runs, in order. A new feature adds its handler to this list."""
    return [
        IndexedCountHandler(catalog.collections),
        ReadyEventHandler(catalog.webhooks),
    ]
