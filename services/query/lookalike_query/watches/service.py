"""Creates the watch service's dependencies and runs its loops. It polls the catalog, and needs no Redis queue."""

import signal
import threading
from contextlib import closing

from lookalike.encoders.loader import ModelCache
from lookalike.launcher.startup import claim_redis
from lookalike.messaging import heartbeat
from lookalike.messaging.connection import create_redis_client
from lookalike.runtime.heap import retain_freed_memory, trim_heap
from lookalike.runtime.logging import log
from lookalike.runtime.periodic import start_periodic
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.factory import open_file_store
from lookalike_query.copies.stored import StoredCopyFinder
from lookalike_query.copies.verifier import CopyVerifier
from lookalike_query.index.factory import open_index_store
from lookalike_query.replication.replica import Replica
from lookalike_query.search.decoder_pool import DecoderPool
from lookalike_query.search.query_images import QueryImageLoader
from lookalike_query.watches.worker import WatchWorker

POLL_INTERVAL_S = 0.5
SYNC_INTERVAL_S = 2
CLEANUP_INTERVAL_S = 60
MODEL_TIMEOUT_S = 1
"""A longer download continues in the background, while the worker serves other watches."""


def run_service(settings: Settings) -> None:
    """Plan and check the tasks of all watches until SIGTERM or SIGINT."""
    retain_freed_memory()
    ownership, redis, catalog = claim_redis(settings), create_redis_client(settings), Catalog(settings)
    file_store = open_file_store(settings)
    replica = Replica(
        catalog,
        open_index_store(settings, catalog, "watch-index", needs_keypoints=True),
        ModelCache(settings, timeout_s=MODEL_TIMEOUT_S),
        catalog.watches.select_watched_uids,
        max_open_indexes=settings.max_open_indexes,
        idle_timeout_s=settings.index_idle_s,
    )
    decoder_pool = DecoderPool(1, settings.max_pixels, settings.search_timeout_s)
    image_loader = QueryImageLoader(settings, file_store, decoder_pool)
    # A candidate that cannot be read must fail its check, which is retried and then reported, and not pass it.
    finder = StoredCopyFinder(CopyVerifier(file_store, image_loader, settings.point_cache_mb, is_strict=True))
    worker = WatchWorker(settings, catalog, replica, image_loader, finder)
    stop_event, wakeup_event = threading.Event(), threading.Event()

    def plan_watches() -> None:
        if catalog.watch_planner.plan_watches():
            wakeup_event.set()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    stop_events = [
        heartbeat.start_heartbeat(redis, "watch", renew_claim=ownership.renew_claim),
        start_periodic(plan_watches, POLL_INTERVAL_S),
        start_periodic(replica.sync_collections, SYNC_INTERVAL_S),
        start_periodic(replica.optimize_indexes, SYNC_INTERVAL_S),
        start_periodic(replica.remove_stale_indexes, CLEANUP_INTERVAL_S),
        start_periodic(trim_heap, CLEANUP_INTERVAL_S),
    ]
    with closing(decoder_pool):
        while not stop_event.is_set():
            wakeup_event.clear()
            try:
                has_worked = worker.process_batch()
            except Exception:
                log.exception("leasing failed, and will be retried")
                has_worked = False
            if not has_worked:
                wakeup_event.wait(POLL_INTERVAL_S)
    for periodic_stop_event in stop_events:
        periodic_stop_event.set()
    heartbeat.remove_heartbeat(redis)
    replica.flush_indexes()
