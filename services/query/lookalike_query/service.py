"""Creates the query service's dependencies and runs its worker."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from lookalike.encoders.loader import ModelCache
from lookalike.launcher.startup import claim_redis
from lookalike.messaging.broker import Broker
from lookalike.messaging.messages import BatchTask, Reply, SearchTask
from lookalike.messaging.search_queue import Pool
from lookalike.runtime.heap import retain_freed_memory, trim_heap
from lookalike.runtime.logging import log
from lookalike.runtime.metrics import measure_duration
from lookalike.runtime.periodic import start_periodic
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.database import retry_until_connected
from lookalike.storage.files.factory import open_file_store
from lookalike_query.copies.search import CopySearch
from lookalike_query.copies.verifier import CopyVerifier
from lookalike_query.duplicates.scheduler import DuplicateJobScheduler
from lookalike_query.index.factory import open_index_store
from lookalike_query.replication.replica import Replica
from lookalike_query.search.batches import run_batch
from lookalike_query.search.decoder_pool import DecoderPool
from lookalike_query.search.handler import SearchHandler
from lookalike_query.search.query_images import QueryImageLoader

SYNC_INTERVAL_S = 1
OPTIMIZE_INTERVAL_S = 2
PRELOAD_INTERVAL_S = 5
CLEANUP_INTERVAL_S = 60
MODEL_TIMEOUT_S = 1
"""A longer download continues in the background, so that it occupies no search thread."""
HEAVY_THREADS = 2
"""Bounds the number of large query files in memory."""
MAX_MODEL_THREADS = 4
"""Inference on a single image does not scale to more threads."""


def run_service(settings: Settings) -> None:
    """Load the indexes, then handle search and duplicate tasks until the worker is stopped."""
    retain_freed_memory()
    ownership = claim_redis(settings)
    broker, catalog, file_store = Broker(settings), Catalog(settings), open_file_store(settings)
    core_count = os.process_cpu_count() or 1
    model_cache = ModelCache(settings, min(core_count, MAX_MODEL_THREADS), timeout_s=MODEL_TIMEOUT_S)
    replica = Replica(
        catalog,
        open_index_store(settings, catalog, "index"),
        model_cache,
        max_open_indexes=settings.max_open_indexes,
        idle_timeout_s=settings.index_idle_s,
    )
    # One tenant gets half of each pool.
    thread_counts: dict[Pool, int] = {
        "search": 2 * settings.query_threads,
        "slow": max(settings.query_threads, 2),
        "heavy": HEAVY_THREADS,
    }
    # With a decoder for each thread, a tenant's share of the threads is also its share of the decoders.
    decoder_pool = DecoderPool(sum(thread_counts.values()), settings.max_pixels, settings.search_timeout_s)
    image_loader = QueryImageLoader(settings, file_store, decoder_pool)
    verifier = CopyVerifier(file_store, image_loader, settings.point_cache_mb)
    verification_executor = ThreadPoolExecutor(min(settings.query_threads, core_count), "verification")
    handler = SearchHandler(catalog, replica, image_loader, CopySearch(image_loader, verifier, verification_executor))
    scheduler = DuplicateJobScheduler(catalog, replica, verifier, settings.max_attempts)

    def handle_task(task: SearchTask | BatchTask) -> None:
        scheduler.record_search()
        if isinstance(task, BatchTask):
            broker.send_reply(task.searches[0], run_batch(handler, task))
            return
        with measure_duration("stage", "prove" if task.method == "copies" else "rank"):
            message = handler.run_step(task, lambda: broker.read_attachment(task))
        if isinstance(message, Reply):
            broker.send_reply(task, message)
        else:
            broker.send_task(message)

    def preload_models() -> None:
        for model_id in replica.list_model_ids():
            model_cache.preload_model(model_id)

    retry_until_connected(replica.sync_collections)
    try:
        preload_models()
    except Exception:
        log.exception("a model could not be loaded; searches that need it will retry")
    # Otherwise each full garbage collection would traverse a million ids while searches wait.
    gc.freeze()
    stop_events = [
        start_periodic(replica.sync_collections, SYNC_INTERVAL_S, initial_delay_s=SYNC_INTERVAL_S),
        start_periodic(replica.optimize_indexes, OPTIMIZE_INTERVAL_S),
        start_periodic(replica.remove_stale_indexes, CLEANUP_INTERVAL_S),
        start_periodic(trim_heap, CLEANUP_INTERVAL_S),
        start_periodic(preload_models, PRELOAD_INTERVAL_S),
    ]
    try:
        with ExitStack() as consumers:
            broker.run_worker(
                "query",
                {"duplicates": scheduler.notify_work},
                pool="threads",
                concurrency=1,
                index_lag=replica.get_lag,
                renew_claim=ownership.renew_claim,
                on_ready=lambda: consumers.enter_context(broker.consume_searches("query", thread_counts, handle_task)),
            )
    finally:
        for stop_event in stop_events:
            stop_event.set()
        verification_executor.shutdown()
        replica.flush_indexes()
        scheduler.close()
        decoder_pool.close()
