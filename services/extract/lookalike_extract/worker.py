"""One process of the extract pool: leases a batch of images, extracts their features, and commits the results."""

import faulthandler
import hashlib
import os
import sys
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Self

import cv2
from threadpoolctl import threadpool_limits

from lookalike.descriptors.base import Features
from lookalike.domain.records import CollectionRecord, Generation, ImageRecord, Stage, get_thumbnail_name
from lookalike.encoders.base import EncoderProvider
from lookalike.encoders.loader import ModelCache
from lookalike.errors import LookalikeError, SetupError, UnavailableError
from lookalike.imaging.decoding.sequences import open_sequence
from lookalike.ingestion.completion import CompletionService, Outcome, Success
from lookalike.messaging.broker import Broker
from lookalike.messaging.heartbeat import HEARTBEAT_INTERVAL_S
from lookalike.runtime import logging, metrics
from lookalike.runtime.heap import retain_freed_memory
from lookalike.runtime.logging import log
from lookalike.runtime.periodic import start_periodic
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.database import OUTAGE_ERRORS
from lookalike.storage.files.base import FileStore
from lookalike.storage.files.factory import open_file_store
from lookalike.storage.files.originals import read_original
from lookalike.storage.leases import Lease
from lookalike.storage.repositories.frames import get_staged_count
from lookalike_extract.extraction import create_descriptors, extract_image, select_reusable_features
from lookalike_extract.file_fields import add_file_fields
from lookalike_extract.frame_extraction import FrameExtractor, FrameTask, count_frames

MAX_BATCH_SIZE = 32
TARGET_BATCH_DURATION_S = 1.0
"""Long enough to amortize a commit, and short enough that other collections are not starved."""
MAX_BATCH_DURATION_S = 1.5 * TARGET_BATCH_DURATION_S
"""A batch that is slower than predicted stops after this duration, and releases its remaining images."""
MAX_TASK_DURATION_S = 2.0
"""A task returns after this duration, so that a worker can shut down under load."""
MODEL_TIMEOUT_S = 1.0
"""A longer download continues in the background, while the worker serves other collections."""
MODEL_RETRY_DELAY_S = 10.0
NICENESS = 10
STAGES: tuple[Stage, ...] = ("extract", "reindex")


@dataclass(slots=True)
class BatchSizer:
    """Adapts `batch_size` so that batches finish, because each released image costs three more database writes."""

    batch_size: int = 8

    def record_batch(self, image_count: int, duration_s: float) -> None:
        """Resize the next batch, given that the last one processed `image_count` images in `duration_s`."""
        self.batch_size = min(
            max(round(image_count * TARGET_BATCH_DURATION_S / max(duration_s, 1e-3)), 1), MAX_BATCH_SIZE
        )


@dataclass(frozen=True, slots=True)
class Worker:
    """The connections, encoders and batch size of one extract process."""

    settings: Settings
    catalog: Catalog
    completion: CompletionService
    files: FileStore
    broker: Broker
    encoders: EncoderProvider
    thumbnail_executor: ThreadPoolExecutor
    batch_sizer: BatchSizer = field(default_factory=BatchSizer)
    retry_times: dict[tuple[Stage, str], float] = field(default_factory=dict)
    """By stage and collection uid, the monotonic time until which work that lacks a model is not leased."""

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Limit this process to one low-priority compute thread, and open its connections."""
        os.nice(NICENESS)
        retain_freed_memory()
        cv2.setNumThreads(1)
        threadpool_limits(1)
        broker = Broker(settings)
        start_periodic(lambda: metrics.flush_metrics(broker.redis), HEARTBEAT_INTERVAL_S)
        catalog = Catalog(settings)
        return cls(
            settings,
            catalog,
            CompletionService(catalog),
            open_file_store(settings),
            broker,
            ModelCache(settings, timeout_s=MODEL_TIMEOUT_S),
            ThreadPoolExecutor(4, "store"),
        )

    def process_batches(self) -> None:
        """Process leased batches until none is available or `MAX_TASK_DURATION_S` has elapsed."""
        deadline = time.monotonic() + MAX_TASK_DURATION_S
        while lease := self._acquire_lease():
            self.broker.notify_workers("extract")
            with self.catalog.leases[lease.stage].keep_alive(lease):
                self._extract_batch(lease)
            if time.monotonic() > deadline:
                self.broker.notify_workers("extract")
                return

    def _acquire_lease(self) -> Lease | None:
        """Lease the next batch, or return None. New images have priority over a reindex, which blocks no user."""
        leases = (
            self.catalog.leases[stage].acquire_lease(
                self.batch_sizer.batch_size, self._list_postponed_uids(stage), split_backlog=True
            )
            for stage in STAGES
        )
        return next(filter(None, leases), None)

    def _list_postponed_uids(self, stage: Stage) -> list[str]:
        """Drop the expired `retry_times`, and return the collections that remain for `stage`."""
        for key in [key for key, due_time in self.retry_times.items() if due_time <= time.monotonic()]:
            del self.retry_times[key]
        return [uid for key_stage, uid in self.retry_times if key_stage == stage]

    def _extract_batch(self, lease: Lease) -> None:
        """Process and commit the images of `lease`, and release those not finished in `MAX_BATCH_DURATION_S`."""
        collection = self.catalog.collections.get_by_uid(lease.collection)
        generations = collection.generations[-1:] if lease.stage == "reindex" else collection.generations
        # If only the generation being built lacks a model, new images become searchable and are reindexed later.
        generations = list(takewhile(self._preload_models, generations))
        if not generations:
            self.retry_times[lease.stage, lease.collection] = time.monotonic() + MODEL_RETRY_DELAY_S
            self.catalog.leases[lease.stage].release_lease(lease)
            return
        outcomes: dict[str, Outcome] = {}
        thumbnail_writes: list[Future[None]] = []
        start_time = time.monotonic()
        # A long document goes last, or it would use up every batch that it shares.
        for image in map(ImageRecord.model_validate, sorted(lease.documents, key=partial(get_staged_count, lease))):
            with logging.bind_request_id(image.request_id or lease.token):
                if outcome := self._process_image(lease, image, collection, generations, thumbnail_writes):
                    outcomes[image.key] = outcome
                    log.info("extracted", id=image.id, error=outcome if isinstance(outcome, str) else None)
                # The frames of a failed reindex are removed with its generation.
                if isinstance(outcome, str) and lease.stage == "extract":
                    self.catalog.frames.discard_frames(lease, image.key, image.upload, self.files)
            if time.monotonic() > start_time + MAX_BATCH_DURATION_S:
                break
        self.batch_sizer.record_batch(len(outcomes), time.monotonic() - start_time)
        with metrics.measure_duration("stage", "commit"):
            for thumbnail_write in thumbnail_writes:
                thumbnail_write.result()
            if outcomes:
                self.completion.commit_results(lease, outcomes)
        if len(outcomes) < len(lease.documents):
            self.catalog.leases[lease.stage].release_lease(lease)

    def _load_reusable_features(self, image: ImageRecord, collection: CollectionRecord) -> dict[str, Features]:
        """Return the features of the live upload of `image` that a reindex of `collection` need not extract again."""
        entry = self.catalog.entries.find_entry(image, collection.active.number)
        # The rest of the upload may differ, because a reindex that was discarded has stored its file fields.
        if not (entry and entry.upload and image.live and entry.upload.sha256 == image.live.sha256):
            return {}
        return select_reusable_features(entry.features, collection.active, collection.generations[-1])

    def _preload_models(self, generation: Generation) -> bool:
        """Load the models of `generation` outside any image's timeout, and return whether all are available."""
        try:
            for descriptor in create_descriptors(generation, self.encoders):
                if descriptor.model_id is not None:
                    self.encoders.get_image_encoder(descriptor.model_id)
        except SetupError, UnavailableError:
            # The model cache logs each failed attempt.
            return False
        return True

    def _reset_timer(self) -> None:
        """Restart the timeout. It runs outside the interpreter, so it also ends a process that hangs in a decoder."""
        faulthandler.dump_traceback_later(self.settings.picture_timeout_s, exit=True, file=sys.stderr)

    def _process_image(
        self,
        lease: Lease,
        image: ImageRecord,
        collection: CollectionRecord,
        generations: Sequence[Generation],
        thumbnail_writes: list[Future[None]],
    ) -> Outcome | None:
        """Return the features of `image`, an error message, or None if frames remain for a later lease.

        The thumbnail is written asynchronously, and its future is appended to `thumbnail_writes`.
        """
        if lease.attempt_count > self.settings.max_attempts:
            return (
                f"The image crashed or hung its worker {lease.attempt_count - 1} times (LOOKALIKE_MAX_ATTEMPTS). "
                "It may be corrupt, or need more memory or time (LOOKALIKE_PICTURE_TIMEOUT_S) than the worker has."
            )
        upload, stored_features, previous_generation = image.upload, {}, None
        if lease.stage == "reindex" and image.live:
            upload, previous_generation = image.live, collection.active
            stored_features = self._load_reusable_features(image, collection)
        start_time = time.monotonic()
        self._reset_timer()
        try:
            data = read_original(upload, self.files, self.settings)
            if upload.path and (sha256 := hashlib.sha256(data).hexdigest()) != upload.sha256:
                upload, stored_features = upload.copy_with(sha256=sha256, bytes=len(data)), {}
            with open_sequence(data, self.settings.max_pixels) as sequence:
                frame_count = count_frames(sequence, self.settings)
                upload = upload.copy_with(frame_count=frame_count if frame_count > 1 or sequence.is_rendered else None)
                if upload.frame_count:
                    task = FrameTask(lease, image.key, upload, generations, previous_generation)
                    extractor = FrameExtractor(self.settings, self.catalog, self.files, self.encoders, task, sequence)
                    if not extractor.run_slice(start_time, self._reset_timer):
                        return None
                result = extract_image(partial(sequence.decode_frame, 0), generations, self.encoders, stored_features)
            upload = add_file_fields(upload, data)
        except OUTAGE_ERRORS:
            raise
        except LookalikeError as error:
            return str(error)
        except Exception as error:
            log.exception("extraction failed")
            return (
                f"Feature extraction failed with {type(error).__name__}. The extract service's log has the traceback."
            )
        finally:
            faulthandler.cancel_dump_traceback_later()
        thumbnail_writes.append(
            self.thumbnail_executor.submit(self.files.write, get_thumbnail_name(upload.token), result.thumbnail)
        )
        return Success(upload.copy_with(width=result.width, height=result.height), result.features)
