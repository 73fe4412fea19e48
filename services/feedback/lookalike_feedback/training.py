"""The `train` stage: trains the concepts of watches, from jobs that it leases in the catalog."""

from dataclasses import dataclass
from functools import cache

from lookalike.descriptors.registry import create_descriptor, create_method_descriptor
from lookalike.encoders.base import NoEncoders
from lookalike.ranking.saved_concept import get_threshold, train_saved_concept
from lookalike.runtime.logging import log
from lookalike.runtime.metrics import measure_duration
from lookalike.runtime.periodic import start_periodic
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.database import OUTAGE_ERRORS
from lookalike.storage.leases import Lease

POLL_INTERVAL_S = 0.5


@dataclass(frozen=True, slots=True)
class ConceptTrainer:
    settings: Settings
    catalog: Catalog

    def process_jobs(self) -> None:
        """Run training jobs until none is due."""
        leases = self.catalog.leases["train"]
        while lease := leases.acquire_lease():
            with leases.keep_alive(lease):
                try:
                    self._run_job(lease)
                except OUTAGE_ERRORS:
                    raise
                except Exception:
                    log.exception("training failed", watch=lease.collection)
                    leases.postpone_lease(lease, self.settings.retry_delay_s)

    def _run_job(self, lease: Lease) -> None:
        concepts, max_attempts = self.catalog.concepts, self.settings.max_attempts
        job = concepts.read_job(lease)
        if lease.attempt_count > max_attempts or (examples := concepts.find_examples(lease, job)) is None:
            # The error is stored only if the job is not obsolete.
            error = f"Training failed {max_attempts} times. The feedback service's log has the cause."
            concepts.fail_training(lease, job.version, error)
            return
        descriptors = {name: create_descriptor(name, values, NoEncoders()) for name, values in job.descriptors.items()}
        with measure_duration("stage", "train"):
            concept = train_saved_concept(create_method_descriptor(job.method, descriptors), *examples, job.context)
        concepts.save_concept(lease, job, concept, get_threshold(concept))


def start_training(settings: Settings) -> None:
    """Poll for jobs in a thread, which also opens the catalog, so that searches never wait for MongoDB."""
    if settings.mongodb_url is None:
        log.warning("LOOKALIKE_MONGODB_URL is not set, so this feedback service cannot train the concepts of watches")
        return
    get_trainer = cache(lambda: ConceptTrainer(settings, Catalog(settings)))

    def process_jobs() -> None:
        get_trainer().process_jobs()

    start_periodic(process_jobs, POLL_INTERVAL_S)
