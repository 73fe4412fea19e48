"""Registered webhooks and their outbox. An event is written in the same transaction as the change that it reports."""

import base64
import json
import secrets
from collections.abc import Sequence
from datetime import timedelta

from lookalike.domain.records import Document, ImageRecord, generate_id, get_current_time
from lookalike.domain.urls import strip_credentials, strip_nested_credentials
from lookalike.errors import NotFoundError
from lookalike.models import Event, Job, NewWebhook, Webhook
from lookalike.storage.database import Database
from lookalike.storage.leases import Lease, create_work_state

EVENT_TTL = timedelta(days=3)


class WebhookRepository:
    """Stores webhooks and their pending deliveries."""

    def __init__(self, database: Database) -> None:
        self._table, self._outbox = database.webhooks, database.deliveries

    def create_webhook(self, request: NewWebhook) -> Webhook:
        """Store a webhook, and return it with its new signing secret."""
        secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        webhook = Webhook(id=generate_id(), secret=secret, **request.model_dump())
        self._table.insert_one({"_id": webhook.id} | webhook.model_dump())
        return _hide_credentials(webhook)

    def list_webhooks(self) -> list[Webhook]:
        """Return all webhooks, without secrets and URL credentials."""
        documents = self._table.find({}, {"secret": False})
        return [_hide_credentials(Webhook.model_validate(document)) for document in documents]

    def find_webhook(self, webhook_id: str) -> Webhook | None:
        """Return the webhook with its secret and its URL's credentials, for delivery only."""
        document = self._table.find_one({"_id": webhook_id})
        return Webhook.model_validate(document) if document else None

    def delete_webhook(self, webhook_id: str) -> None:
        """Delete the webhook and its pending deliveries, or raise NotFoundError."""
        if not self._table.delete_one({"_id": webhook_id}).deleted_count:
            raise NotFoundError(f"There is no webhook {webhook_id!r}. List the webhooks to find its id.")
        self.discard_events(webhook_id)

    def delete_for_collection(self, name: str) -> None:
        """Delete the webhooks that are registered for the collection `name`, in the transaction that drops it.

        Their queued events may be too many for a transaction. The delivery worker discards them when one is due.
        """
        self._table.delete_many({"collection": name})

    def disable_webhook(self, webhook_id: str) -> None:
        """Stop enqueueing events for the webhook, and discard its pending deliveries."""
        self._table.update_one({"_id": webhook_id}, {"$set": {"disabled": True}})
        self.discard_events(webhook_id)

    def discard_events(self, webhook_id: str) -> None:
        self._outbox.delete_many({"collection": webhook_id})

    def enqueue_image_events(self, collection_name: str, images: Sequence[ImageRecord]) -> None:
        """Enqueue `image.ready` or `image.failed` for each of `images`, according to its status."""
        self._enqueue_events(
            collection_name,
            [
                (
                    "image.ready" if image.status == "ready" else "image.failed",
                    {
                        "collection": collection_name,
                        "sha256": image.upload.sha256,
                        "metadata": json.loads(image.metadata),
                    }
                    | image.model_dump(include={"id", "status", "version"})
                    | {"error": image.error and strip_credentials(image.error)},
                )
                for image in images
            ],
        )

    def enqueue_job_event(self, job: Job) -> None:
        self._enqueue_events(job.collection, [("job.finished", strip_nested_credentials(job.model_dump(mode="json")))])

    def enqueue_match_events(self, collection_name: str, payloads: Sequence[Document]) -> None:
        """Enqueue `image.matched` for each of `payloads`, whose watched collection is `collection_name`."""
        self._enqueue_events(collection_name, [("image.matched", payload) for payload in payloads])

    def _enqueue_events(self, collection_name: str, events: Sequence[tuple[Event, Document]]) -> None:
        """Insert a delivery of each (type, payload) in `events` for each enabled webhook that subscribes to it."""
        deliveries = [
            # Leases are round-robin by `collection`. Here it is the webhook id, so a slow receiver delays only itself.
            {
                "_id": f"msg_{generate_id()}",
                "collection": webhook["_id"],
                "body": json.dumps(
                    {
                        "type": event,
                        "timestamp": get_current_time().isoformat(),
                        "data": _hide_foreign_reference(data, webhook["collection"]),
                    }
                ),
                "work": create_work_state("deliver", webhook["url"]),
            }
            for webhook in self._table.find({"collection": {"$in": [None, collection_name]}, "disabled": {"$ne": True}})
            for event, data in events
            if event in webhook["events"]
        ]
        if deliveries:
            self._outbox.insert_many(deliveries)

    def record_success(self, webhook_id: str) -> None:
        self._table.update_one({"_id": webhook_id}, {"$unset": {"failing_since": ""}})

    def record_failure(self, webhook_id: str) -> int:
        """If the receiver has failed for `EVENT_TTL`, discard its events of that age. Return their number.

        A receiver in back-off gets few requests, so the events of a long outbox never use up their attempts.
        """
        now = get_current_time()
        webhook = self._table.find_one_and_update({"_id": webhook_id}, {"$min": {"failing_since": now}})
        if not webhook or webhook.get("failing_since", now) > now - EVENT_TTL:
            return 0
        query = {"collection": webhook_id, "work.deliver.due": {"$exists": True}}
        return self._outbox.delete_many(query | {"work.deliver.since": {"$lte": now - EVENT_TTL}}).deleted_count

    def complete_delivery(self, lease: Lease) -> None:
        self._outbox.delete_many(lease.build_filter())


def _hide_foreign_reference(payload: Document, scope: str | None) -> Document:
    """Return `payload` without its reference if a webhook for the collection `scope` must not learn of that."""
    if scope is None or payload.get("reference_collection") in {None, scope}:
        return payload
    return payload | {"reference_collection": None, "reference_id": None}


def _hide_credentials(webhook: Webhook) -> Webhook:
    return webhook.model_copy(update={"url": strip_credentials(webhook.url)})
