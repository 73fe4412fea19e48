"""Entry point of the ingest service: a thread pool for leased tasks, the inbox consumer and the reconciler."""

from functools import partial

from lookalike.ingestion.completion import CompletionService
from lookalike.ingestion.http_fetcher import Fetcher
from lookalike.ingestion.scanning.service import SourceService
from lookalike.ingestion.submission import SubmissionService
from lookalike.launcher.startup import claim_redis, exit_on_setup_error, require_linux
from lookalike.messaging.broker import Broker, WakeupQueue
from lookalike.messaging.compaction import start_rewrite_if_due
from lookalike.runtime.logging import configure_logging
from lookalike.runtime.periodic import start_periodic
from lookalike.settings import load_settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.factory import open_file_store
from lookalike_ingest.backoff import BackoffTracker
from lookalike_ingest.consumer import StageConsumer
from lookalike_ingest.inbox import InboxConsumer, expire_dead_letters
from lookalike_ingest.reconciler import start_reconciler
from lookalike_ingest.tasks.deliver_webhook import deliver_webhook
from lookalike_ingest.tasks.fetch_url import fetch_url
from lookalike_ingest.tasks.unpack_archive import unpack_archive
from lookalike_ingest.thread_shares import ThreadShares

UNPACK_SHARES = ThreadShares(per_destination=1, shared_count=8)
SCAN_SHARES = ThreadShares(per_destination=2, shared_count=4)
DELIVERY_SHARES = ThreadShares(per_destination=2, shared_count=64)
FETCH_FAILURE_THRESHOLD = 32


@exit_on_setup_error()
def main() -> None:
    """Wire the service's dependencies and run its worker until the process is terminated."""
    require_linux()
    settings = load_settings()
    configure_logging(settings, "ingest")
    ownership = claim_redis(settings)
    catalog, files, broker = Catalog(settings), open_file_store(settings), Broker(settings)
    fetcher, completion = Fetcher(settings), CompletionService(catalog)
    submissions = SubmissionService(settings, catalog, files, broker)
    sources = SourceService(settings, catalog, files, broker, submissions)
    start_periodic(sources.schedule_scans, settings.sweep_s)
    start_reconciler(settings, catalog, files, broker)
    start_periodic(InboxConsumer(catalog, broker.redis, submissions).consume_batch, 0)

    def purge_redis() -> None:
        expire_dead_letters(broker.redis, settings.dead_letter_ttl_s)
        start_rewrite_if_due(broker.redis, settings.redis_compaction_s)

    start_periodic(purge_redis, settings.sweep_s)
    create_consumer = partial(StageConsumer, catalog, broker)
    fetch_task = partial(fetch_url, settings, catalog, files, broker, fetcher, completion)
    unpack_task = partial(unpack_archive, settings, catalog, files, submissions)
    delivery_task = partial(deliver_webhook, settings, catalog, fetcher)
    fetch_shares = ThreadShares(settings.ingest_threads, 4 * settings.ingest_threads, has_many_hosts=True)
    # The back-off lasts as long as one URL's retries. After that, a dead host's URLs must fail, so that their job ends.
    retry_duration_s = settings.retry_delay_s * 3.0 ** min(settings.max_fetch_attempts - 1, 10) / 2
    # Failures return sooner than downloads, so concurrent requests to a working host have short streaks by chance.
    fetch_backoff = BackoffTracker(settings.retry_delay_s, retry_duration_s, failure_threshold=FETCH_FAILURE_THRESHOLD)
    delivery_backoff = BackoffTracker(settings.retry_delay_s)
    consumers: dict[WakeupQueue, StageConsumer] = {
        "fetch": create_consumer("fetch", fetch_task, fetch_shares, fetch_backoff),
        "unpack": create_consumer("unpack", unpack_task, UNPACK_SHARES),
        "scan": create_consumer("scan", sources.run_scan, SCAN_SHARES),
        "deliver": create_consumer("deliver", delivery_task, DELIVERY_SHARES, delivery_backoff),
    }
    broker.run_worker(
        "ingest",
        consumers,
        pool="threads",
        # No stage can take another's threads. A thread is started only when it is needed.
        concurrency=sum(consumer.shares.max_count for consumer in consumers.values()),
        renew_claim=ownership.renew_claim,
    )


if __name__ == "__main__":
    main()
