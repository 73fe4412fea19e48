"""Runs scans and extraction in the test's process, on a real catalog."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

from lookalike.domain.records import generate_id, get_thumbnail_name
from lookalike.encoders.base import NoEncoders
from lookalike.ingestion.completion import CompletionService
from lookalike.ingestion.scanning.service import SourceService
from lookalike.ingestion.submission import SubmissionService
from lookalike.models import FileDetails, SourceOptions
from lookalike.storage.files.factory import open_file_store
from lookalike.storage.files.originals import read_original
from lookalike_extract import worker
from tests.support.catalog_builder import build_generation
from tests.support.source_libraries import LibraryModel


class SimulatedCrash(BaseException):
    """Ends a scan without running any of its error handlers."""


class SourceHarness:
    """A new collection. `extraction_count` is the number of files that the extract worker has read."""

    def __init__(self, settings, catalog, broker):
        self.settings, self.catalog, self.files, self._broker = settings, catalog, open_file_store(settings), broker
        self.uid = catalog.collections.create_collection(generate_id(), build_generation("wavelet")).uid
        self.submissions = SubmissionService(settings, catalog, self.files, broker)
        self.service = SourceService(settings, catalog, self.files, broker, self.submissions)
        self.extraction_count = 0

    def put_source(self, library, name="main", **options):
        """Create or update a source with `prune`, and return it. Its scan is queued."""
        options = SourceOptions(**library.options | {"prune": True, "interval_s": None} | options)
        return self.service.put_source(self.uid, name, options)

    def add_source(self, library, name="main", **options):
        """Call `put_source`, and return the finished job of its scan."""
        self.put_source(library, name, **options)
        return self.scan_source(name)

    def get_source(self, name="main"):
        return self.catalog.sources.get_source(self.uid, name)

    def scan_source(self, name="main", confirm_prune=0, *, extract=True):
        """Request a scan, run it, and return its job."""
        job = self.service.request_scan(self.get_source(name), confirm_prune)
        self.run_scans()
        if extract:
            self.run_extraction()
        return self.catalog.jobs.get_job(job.id)

    def run_scans(self):
        while lease := self.catalog.leases["scan"].acquire_lease():
            self.service.run_scan(lease)

    def crash_scan(self, commit_count):
        """Run the queued scan, and end it after `commit_count` batches. Return whether it got that far."""
        lease, record_progress = self.catalog.leases["scan"].acquire_lease(), self.catalog.sources.record_progress
        remaining_commits = iter(range(commit_count))

        def record_or_crash(*arguments):
            if next(remaining_commits, None) is None:
                raise SimulatedCrash
            record_progress(*arguments)

        try:
            with patch.object(self.catalog.sources, "record_progress", record_or_crash):
                self.service.run_scan(lease)
        except SimulatedCrash:
            self.catalog.leases["scan"].postpone_lease(lease, 0)
            return True
        return False

    def run_extraction(self):
        """Run the extract worker until no image is due."""
        with ThreadPoolExecutor(4) as executor, self._count_reads():
            completion = CompletionService(self.catalog)
            extractor = worker.Worker(
                self.settings, self.catalog, completion, self.files, self._broker, NoEncoders(), executor
            )
            while any(self.catalog.leases[stage].has_due_work() for stage in worker.STAGES):
                extractor.process_batches()

    @contextmanager
    def _count_reads(self):
        with patch.object(worker, "read_original", wraps=worker.read_original) as read_mock:
            yield
        self.extraction_count += read_mock.call_count

    def upload_image(self, image_id, data):
        """Add or replace `image_id` as a user would."""
        self.submissions.add_files(self.uid, [self.submissions.prepare_file(self.uid, FileDetails(id=image_id), data)])
        self.run_extraction()

    def patch_images(self, patches):
        for image_id, metadata in patches.items():
            self.submissions.patch_metadata(self.uid, image_id, metadata)

    def tag_images(self):
        """Set each image's metadata field `tag` to its present id."""
        self.patch_images({image_id: {"tag": image_id} for image_id in self.list_images()})

    def list_images(self):
        return {image.id: image for image in self.catalog.images.list_images(self.uid, 10**6)}

    def get_tags(self):
        return {image.id: json.loads(image.metadata).get("tag") for image in self.list_images().values()}

    def get_searchable_images(self):
        """Return the SHA-256 and metadata of each entry by id, after checking them against the image records."""
        collection, images = self.catalog.collections.get_by_uid(self.uid), self.list_images()
        entries = self.catalog.entries.iterate_since(self.uid, collection.active.number, 0)
        live_entries = {entry.id: (entry.upload, entry.metadata) for entry in entries if entry.upload}
        assert live_entries == {image.id: (image.live, image.metadata) for image in images.values() if image.live}
        assert collection.ready == sum(image.status == "ready" for image in images.values())
        return {image_id: (upload.sha256, json.loads(text)) for image_id, (upload, text) in live_entries.items()}


def get_changes(job):
    """Return the counts of the scan `job` that are not 0, other than `files` and `confirmable`."""
    return job.scan.model_dump(exclude={"source", "files", "confirmable"}, exclude_defaults=True)


def get_errors(job):
    return {error.id: error.error for error in job.errors}


def check_random_sequence(harness, library, seed, *, file_count, round_count):
    """Assert that the collection follows random changes to `library`, although every scan crashes repeatedly."""
    model, crash_count = LibraryModel(library, seed, file_count), 0
    source = harness.put_source(library)
    for _ in range(round_count):
        job = harness.service.request_scan(source)
        while harness.crash_scan(model.rng.randint(1, 3)):
            crash_count += 1
        harness.run_extraction()
        job = harness.catalog.jobs.get_job(job.id)
        assert (job.status, job.error, job.errors) == ("finished", None, [])
        assert harness.get_searchable_images() == model.get_expected_images()
        assert harness.extraction_count == model.content_count
        for image in harness.list_images().values():
            assert read_original(image.live, harness.files, harness.settings) == model.files[image.id]
            assert harness.files.read(get_thumbnail_name(image.live.token))
        harness.patch_images(model.create_patches(file_count // 2))
        model.apply_changes(file_count // 3)
    assert crash_count >= round_count // 2
