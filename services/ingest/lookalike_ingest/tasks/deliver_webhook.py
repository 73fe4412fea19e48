"""Task that delivers a webhook event, signed as the Standard Webhooks specification requires."""

from http import HTTPStatus

from standardwebhooks import Webhook

from lookalike.domain.records import get_current_time
from lookalike.ingestion.http_fetcher import Fetcher, FetchError, compute_backoff_s
from lookalike.runtime.logging import log
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.leases import Lease

MAX_ATTEMPTS = 80
"""About three days, since the backoff is capped at one hour."""


def deliver_webhook(settings: Settings, catalog: Catalog, fetcher: Fetcher, lease: Lease) -> FetchError | None:
    """POST the event in `lease` to its webhook, whose id is `lease.collection`, and return the error, if any.

    A failure is retried with backoff, up to `MAX_ATTEMPTS` attempts. Status 410 disables the webhook.
    """
    message_id, body, sent_at = lease.documents[0]["_id"], lease.documents[0]["body"], get_current_time()
    webhook = catalog.webhooks.find_webhook(lease.collection)
    if webhook is None or webhook.disabled or not webhook.secret:
        catalog.webhooks.discard_events(lease.collection)
        return None
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(sent_at.timestamp())),
        "webhook-signature": Webhook(webhook.secret).sign(message_id, sent_at, body),
    }
    try:
        fetcher.post_body(webhook.url, body.encode(), headers)
    except FetchError as error:
        if error.response_status == HTTPStatus.GONE:
            log.warning("webhook disabled", webhook=webhook.id, error=str(error))
            catalog.webhooks.disable_webhook(webhook.id)
            return None
        if discarded_count := catalog.webhooks.record_failure(webhook.id):
            log.error("undelivered events expired", webhook=webhook.id, events=discarded_count)
        if lease.attempt_count < MAX_ATTEMPTS:
            log.warning("delivery failed", webhook=webhook.id, attempt=lease.attempt_count, error=str(error))
            catalog.leases["deliver"].postpone_lease(lease, compute_backoff_s(lease.attempt_count, error, settings))
        else:
            log.error("delivery attempts exhausted", webhook=webhook.id, message=message_id, error=str(error))
            catalog.webhooks.complete_delivery(lease)
        return error
    catalog.webhooks.complete_delivery(lease)
    catalog.webhooks.record_success(webhook.id)
    return None
