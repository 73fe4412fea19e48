"""Task that downloads an image's URL into the file store."""

import hashlib

from lookalike.domain.records import ImageRecord, Upload, generate_token
from lookalike.errors import TooLargeError, UnreadableError
from lookalike.imaging.decoding.decoder import check_header
from lookalike.ingestion.completion import CompletionService
from lookalike.ingestion.http_fetcher import Fetcher, FetchError, NotModifiedError, compute_backoff_s
from lookalike.ingestion.rechecks import RecheckService
from lookalike.messaging.broker import Broker
from lookalike.runtime.logging import log
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.base import FileStore
from lookalike.storage.leases import Lease

MAX_RECHECK_ATTEMPTS = 2
"""A sync waits for its rechecks, and the next sync repeats one that failed."""


def fetch_url(
    settings: Settings,
    catalog: Catalog,
    files: FileStore,
    broker: Broker,
    fetcher: Fetcher,
    completion: CompletionService,
    lease: Lease,
) -> FetchError | None:
    """Download the URL of the image in `lease` and queue the image for extraction. Return a transient error.

    A transient error is retried with backoff, up to `max_fetch_attempts` attempts. Any other error fails the image.
    For a `ready` image this is a recheck, which queues it only if its content has changed, and never fails it.
    """
    image = ImageRecord.model_validate(lease.documents[0])
    catalog.collections.get_by_uid(image.collection)
    is_recheck, rechecks = image.status == "ready", RecheckService(catalog)
    max_attempts = min(settings.max_fetch_attempts, MAX_RECHECK_ATTEMPTS) if is_recheck else settings.max_fetch_attempts
    try:
        if lease.attempt_count > settings.max_fetch_attempts + settings.max_attempts:
            raise FetchError("The worker terminated repeatedly while fetching the URL (LOOKALIKE_MAX_ATTEMPTS).")
        download = fetcher.download_url(str(image.upload.url), image.upload.validators if is_recheck else None)
        check_header(download.body, settings.max_pixels)
    except NotModifiedError:
        rechecks.commit_unchanged(lease, image.upload.validators)
        return None
    except (FetchError, TooLargeError, UnreadableError) as error:
        log.info("fetch failed", id=image.id, attempt=lease.attempt_count, error=str(error))
        transient_error = error if isinstance(error, FetchError) and error.retry_after_s is not None else None
        if transient_error and lease.attempt_count < max_attempts:
            delay_s = compute_backoff_s(lease.attempt_count, transient_error, settings)
            catalog.leases["fetch"].postpone_lease(lease, delay_s)
        else:
            attempts_suffix = (
                f" The request was attempted {lease.attempt_count} times." if lease.attempt_count > 1 else ""
            )
            if is_recheck:
                rechecks.commit_failure(lease, f"{error}{attempts_suffix}")
            else:
                completion.commit_results(lease, {image.key: f"{error}{attempts_suffix}"})
        return transient_error
    sha256 = hashlib.sha256(download.body).hexdigest()
    if is_recheck and sha256 == image.upload.sha256:
        rechecks.commit_unchanged(lease, download.validators)
        return None
    # Each attempt has its own token, because a worker with an expired lease may still write different bytes.
    token = generate_token(image.collection, image.key)
    files.write(token, download.body)
    upload = Upload(
        token=token, url=image.upload.url, validators=download.validators, sha256=sha256, bytes=len(download.body)
    )
    if is_recheck:
        rechecks.commit_download(lease, upload)
    else:
        completion.commit_download(lease, upload)
    broker.notify_workers("extract")
    return None
