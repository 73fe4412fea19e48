"""The life cycle of multi-frame files, with the extract worker, the catalog and the search handler in this process."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import timedelta
from itertools import count

import pytest
from PIL import Image

from lookalike.domain.records import ImageSubmission, Upload, generate_token, get_thumbnail_name, make_image_key
from lookalike.encoders.base import NoEncoders
from lookalike.errors import InvalidError
from lookalike.ingestion.completion import CompletionService
from lookalike.ingestion.reindexing import ReindexService
from lookalike.messaging.messages import LearnTask, SearchTask
from lookalike.models import BoxedLabel, Query
from lookalike.storage.backups import create_backup, restore_backup
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.factory import open_file_store
from lookalike.storage.garbage_collection import GarbageCollector
from lookalike.storage.repositories import deletion_queue
from lookalike_extract import frame_extraction
from lookalike_extract import worker as worker_module
from lookalike_query.index.local.backend import LocalIndexStore
from lookalike_query.replication.replica import Replica
from lookalike_query.search import pagination
from lookalike_query.search.decoder_pool import DecoderPool
from lookalike_query.search.handler import SearchHandler
from lookalike_query.search.query_images import QueryImageLoader
from tests.support.catalog_builder import build_generation
from tests.support.documents import Page, create_full_page, create_photo, encode_frames, encode_pdf
from tests.support.file_store import list_file_names
from tests.support.image_encoding import encode_image


def encode_tiff(seeds):
    return encode_frames([create_photo(seed) for seed in seeds], "TIFF")


def corrupt_last_page(data):
    """Return the TIFF file `data` without the end of its last page's pixels."""
    return data[:-20_000]


class Library:
    """One collection, with a worker that stores one frame per lease."""

    def __init__(self, builder, settings, decoder_pool, exit_stack):
        self.builder, self.catalog, self.files, self.uid = builder, builder.catalog, builder.files, builder.uid
        executor = exit_stack.enter_context(ThreadPoolExecutor(1))
        self.worker = worker_module.Worker(
            settings, self.catalog, CompletionService(self.catalog), self.files, None, NoEncoders(), executor
        )
        self.index_store = index_store = exit_stack.enter_context(
            closing(LocalIndexStore(settings.data / "index", self.catalog.database))
        )
        image_loader = QueryImageLoader(settings, self.files, decoder_pool)
        self.handler = SearchHandler(self.catalog, Replica(self.catalog, index_store, NoEncoders()), image_loader, None)

    def run_batches(self, limit=None):
        for _ in range(limit) if limit else count():
            if not (lease := self.worker._acquire_lease()):
                return
            self.worker._extract_batch(lease)

    def add_files(self, files, metadata=None):
        self.builder.queue_images(files, metadata)
        self.run_batches()

    def get_image(self, image_id):
        return self.catalog.images.get_image(self.uid, image_id)

    def run_step(self, file=None, **query_fields):
        revision, query = self.builder.record.revision, Query(**query_fields)
        task = SearchTask("test", "test", time.time() + 60, self.uid, revision, "wavelet", query, bool(file))
        return self.handler.run_step(task, lambda: file)

    def search_frames(self, file=None, **query_fields):
        return [(hit["id"], hit["frame"]) for hit in self.run_step(file, **query_fields).hits]

    def search_seed(self, seed, **query_fields):
        return self.search_frames(encode_image(create_photo(seed)), **query_fields)

    def list_rows(self):
        view = self.handler.replica.get_synchronizer(self.uid, self.builder.record.revision, 60).view
        return sorted((image.id, image.frame) for image in view.get_images(view.list_rows()))

    def start_reindex(self):
        generation = build_generation("sectors", "wavelet", number=self.builder.record.next_generation_number)
        ReindexService(self.catalog).start_reindex(self.uid, generation)
        self.advance_reindex()

    def advance_reindex(self):
        ReindexService(self.catalog).advance_reindex(self.builder.record)

    def assert_stored_frames(self, frames_by_id):
        """Collect garbage, and assert that exactly these frames have rows, documents and thumbnails."""
        collector = GarbageCollector(self.catalog, self.files)
        collector.process_deletion_queue()
        collector.purge_expired_data()
        frames = sorted((image_id, frame) for image_id, numbers in frames_by_id.items() for frame in numbers)
        assert self.list_rows() == frames
        expected_names = {get_thumbnail_name(self.get_image(image_id).live.token, frame) for image_id, frame in frames}
        assert {name for name in list_file_names(self.files) if name.endswith(".jpg")} == expected_names
        document_count = sum(len(numbers) for numbers in frames_by_id.values() if len(numbers) > 1)
        assert self.catalog.database.frames.count_documents({}) == document_count


@pytest.fixture(scope="module")
def decoder_pool():
    with closing(DecoderPool(1, 10**8, timeout_s=120)) as pool:
        yield pool


@pytest.fixture
def library(catalog_builder, settings, decoder_pool, monkeypatch, tmp_path):
    monkeypatch.setattr(frame_extraction, "SLICE_DURATION_S", 0)
    monkeypatch.setattr(frame_extraction, "SLICE_TO_SETUP_RATIO", 0)
    monkeypatch.setattr(deletion_queue, "DELETION_DELAY", timedelta(0))
    with ExitStack() as exit_stack:
        settings = settings.model_copy(update={"allowed_paths": [tmp_path], "max_pages": 12})
        yield Library(catalog_builder, settings, decoder_pool, exit_stack)


def test_every_frame_is_found_and_each_image_is_listed_once(library):
    animation = encode_frames([create_photo(seed) for seed in (6, 7, 6, 8)], "PNG")
    pdf = encode_pdf([create_full_page(3), Page(size=(150, 50)), create_full_page(4)])
    library.add_files(
        {"a.tif": encode_tiff(range(3)), "b.pdf": pdf, "c.apng": animation, "d.png": encode_image(create_photo(9))}
    )
    assert [library.get_image(name).live.frame_count for name in ("a.tif", "b.pdf", "c.apng", "d.png")] == [
        3,
        3,
        4,
        None,
    ]
    expected_frames = {0: ("a.tif", 0), 2: ("a.tif", 2), 4: ("b.pdf", 2), 6: ("c.apng", 0), 8: ("c.apng", 3)}
    for seed, expected_frame in expected_frames.items():
        results = library.search_seed(seed)
        assert results[0] == expected_frame
        assert sorted(image_id for image_id, _ in results) == ["a.tif", "b.pdf", "c.apng", "d.png"]
    assert not {("b.pdf", 1), ("c.apng", 2)} & set(library.list_rows())


def test_figure_is_found_with_its_box_on_the_page(library):
    page = Page([(create_photo(1), (72, 144, 144, 108)), (create_photo(2), (288, 432, 216, 144))], text_seed=0)
    library.add_files({"report.pdf": encode_pdf([page]), "other.tif": encode_tiff([3, 4])})
    hit = library.run_step(encode_image(create_photo(1))).hits[0]
    assert (hit["id"], hit["frame"], hit["width"], hit["height"]) == ("report.pdf", 0, 1700, 2200)
    assert list(hit["box"].values()) == pytest.approx([200, 400, 400, 300], abs=4)


def test_example_and_label_accept_frame(library):
    animation = encode_frames([create_photo(seed) for seed in (0, 1, 0)], "PNG")
    library.add_files({"a": encode_tiff([2, 0, 1]), "b": animation})
    assert library.search_frames(id="b", frame=1) == [("a", 2)]
    assert library.search_frames(id="b", frame=2) == [("a", 1)]  # This frame is not indexed.
    assert library.search_frames(encode_tiff([5, 2]), frame=1)[0] == ("a", 0)
    with pytest.raises(InvalidError, match=r"'b' is out of range.* 0 to 2"):
        library.search_frames(id="b", frame=3)
    box = {"x": 0, "y": 0, "width": 150, "height": 100}
    task = library.run_step(positive=[BoxedLabel(id="a", frame=2, box=box)], negative=[BoxedLabel(id="a", frame=1)])
    assert isinstance(task, LearnTask)
    (positive,), (negative,) = task.positives, task.negatives
    assert positive.crop_features.global_vector == pytest.approx(positive.features.global_vector)
    assert positive.features.global_vector != pytest.approx(negative.features.global_vector)


def test_long_documents_do_not_shorten_pages_of_results(library, monkeypatch):
    monkeypatch.setattr(frame_extraction, "SLICE_DURATION_S", 60)
    monkeypatch.setattr(pagination, "GROUPED_DEPTH", 8)
    files = {"long": encode_tiff([0] * 12), "longer": encode_tiff([0] * 12)}
    library.add_files(
        files | {str(seed): encode_tiff([seed]) for seed in range(1, 4)}, {"long": {"k": 1}, "longer": {"k": 1}}
    )
    results = library.search_seed(0, limit=5)
    assert (len(results), results[:2]) == (5, [("long", 0), ("longer", 0)])
    assert [library.search_seed(0, offset=offset, limit=1)[0] for offset in range(5)] == results
    assert library.search_seed(0, group_by="k") == [results[0], *results[2:]]


def test_metadata_filters_and_exclusion_reach_all_frames(library):
    library.add_files({"a": encode_tiff(range(3))}, {"a": {"year": 1}})
    assert library.search_seed(2, filter={"year": 1}) == [("a", 2)]
    library.catalog.images.patch_metadata(library.uid, "a", lambda _: json.dumps({"year": 2}))
    assert library.search_seed(2, filter={"year": 2, "$id": "a", "$format": "tiff"}) == [("a", 2)]
    assert library.search_seed(2, filter={"year": 1}) == library.search_seed(2, exclude=["a"]) == []


def test_old_version_stays_complete_until_shorter_replacement_is_ready(library):
    library.add_files({"a": encode_tiff(range(4))})
    library.builder.queue_images({"a": encode_tiff([5, 6, 7])})
    library.run_batches(2)
    assert library.get_image("a").status == "queued"
    assert [library.search_seed(seed) for seed in range(4)] == [[("a", frame)] for frame in range(4)]
    library.run_batches()
    assert library.search_seed(7) == [("a", 2)]
    library.assert_stored_frames({"a": range(3)})
    library.add_files({"a": encode_tiff([8])})
    library.assert_stored_frames({"a": [0]})


def test_failure_halfway_leaves_only_old_version(library):
    library.add_files({"a": encode_tiff([0, 1])})
    damaged = corrupt_last_page(encode_tiff(range(2, 6)))
    library.add_files({"a": damaged, "b": damaged, "c": encode_tiff(range(13)), "d": encode_pdf([Page()], b"secret")})
    assert library.get_image("a").failed_replacement.error.startswith("Page 4 (frame 3)")
    assert [library.get_image(name).status for name in "abcd"] == ["ready", "failed", "failed", "failed"]
    assert "LOOKALIKE_MAX_PAGES" in library.get_image("c").error
    assert "encrypted" in library.get_image("d").error
    library.assert_stored_frames({"a": [0, 1]})


def test_deletion_during_slice_leaves_nothing(library):
    library.builder.queue_images({"a": encode_tiff(range(4))})
    library.run_batches(2)
    lease = library.worker._acquire_lease()
    library.builder.delete_images("a")
    library.worker._extract_batch(lease)
    library.assert_stored_frames({})
    assert not list_file_names(library.files)


def test_upload_is_not_delayed_by_long_document(library, monkeypatch):
    monkeypatch.setattr(worker_module, "MAX_BATCH_DURATION_S", 0)
    library.builder.queue_images({"long": encode_tiff(range(10))})
    library.run_batches(1)
    library.builder.queue_images({str(seed): encode_tiff([seed]) for seed in range(3)})
    library.run_batches(7)
    assert [library.get_image(name).status for name in ("0", "1", "2", "long")] == ["ready"] * 3 + ["queued"]


def test_crashes_on_different_pages_do_not_fail_document(library):
    library.builder.queue_images({"a": encode_tiff(range(5))})
    while lease := library.worker._acquire_lease():
        library.catalog.leases["extract"].postpone_lease(lease, 0)  # A crash leaves its attempt counted.
        library.run_batches(1)
    library.assert_stored_frames({"a": range(5)})


def test_file_that_changes_in_place_between_slices_is_restarted(library, tmp_path):
    (path := tmp_path / "a.tif").write_bytes(encode_tiff(range(5)))
    upload = Upload(token=generate_token(library.uid, make_image_key(library.uid, "a")), path=str(path))
    library.catalog.images.accept_submissions(library.uid, [ImageSubmission("a", upload)])
    library.run_batches(4)
    path.write_bytes(encode_tiff([5, 6, 7]))
    library.run_batches()
    assert library.search_seed(6, min_score=0.99) == [("a", 1)]
    library.assert_stored_frames({"a": range(3)})


def test_reindex_adds_frames_of_stored_file_and_of_upload_in_progress(library):
    library.builder.add_images({"old": encode_tiff(range(3))})
    assert library.list_rows() == [("old", 0)]
    library.builder.queue_images({"new": encode_tiff(range(3, 6))})
    library.run_batches(2)
    for _ in range(2):
        library.start_reindex()
        library.run_batches()
        library.advance_reindex()
        assert library.search_seed(2)[0] == ("old", 2)
        library.assert_stored_frames({"old": range(3), "new": range(3)})


def test_discarded_reindex_leaves_no_frames(library):
    library.builder.add_images({"old": encode_tiff(range(3)), "damaged": corrupt_last_page(encode_tiff(range(3)))})
    library.files.write(get_thumbnail_name(library.get_image("damaged").live.token), b"")
    library.start_reindex()
    library.run_batches()
    library.advance_reindex()
    library.assert_stored_frames({"old": [0], "damaged": [0]})


def test_orphan_scan_removes_only_unreferenced_frame_thumbnails(library):
    library.add_files({"a": encode_tiff(range(3))})
    library.files.write(get_thumbnail_name(library.get_image("a").live.token, 7), encode_image(Image.new("L", (1, 1))))
    GarbageCollector(library.catalog, library.files).remove_orphans(timedelta(seconds=-1))
    library.assert_stored_frames({"a": range(3)})


def test_index_loaded_from_snapshot_deletes_all_frames(library, settings, decoder_pool):
    library.add_files({"a": encode_tiff(range(3)), "b": encode_tiff(range(3, 5))})
    library.handler.replica.get_synchronizer(library.uid, library.builder.record.revision, 60).flush_index(
        is_closing=True
    )
    library.index_store.close()
    library.builder.delete_images("a")
    with ExitStack() as exit_stack:
        Library(library.builder, settings, decoder_pool, exit_stack).assert_stored_frames({"b": range(2)})


def test_expired_retry_times_are_dropped(library):
    library.worker.retry_times.update({("extract", "expired"): 0, ("extract", "postponed"): time.monotonic() + 60})
    library.run_batches()
    assert list(library.worker.retry_times) == [("extract", "postponed")]


def test_restored_backup_has_all_frames(library, settings, decoder_pool, tmp_path):
    library.add_files({"ready": encode_tiff(range(3))})
    library.builder.queue_images({"queued": encode_tiff(range(3, 7))})
    library.run_batches(3)
    assert not create_backup(library.catalog, library.files, tmp_path / "backup", max).missing_files
    settings = settings.model_copy(
        update={"mongodb_database": f"{settings.mongodb_database}-2", "data": tmp_path / "2"}
    )
    with ExitStack() as exit_stack:
        builder = library.builder
        builder.catalog, builder.files = exit_stack.enter_context(closing(Catalog(settings))), open_file_store(settings)
        assert not restore_backup(builder.catalog, builder.files, tmp_path / "backup", max).missing_files
        restored_library = Library(builder, settings, decoder_pool, exit_stack)
        restored_library.run_batches()
        restored_library.assert_stored_frames({"ready": range(3), "queued": range(4)})


@pytest.mark.parametrize("seed", range(2))
def test_random_operations_leave_exactly_the_latest_frames(library, seed):
    rng, page_counts = random.Random(seed), {}
    for step in range(12):
        image_id = rng.choice("ab")
        if rng.random() < 0.25:
            library.builder.delete_images(image_id)
            page_counts.pop(image_id, None)
        else:
            page_counts[image_id] = rng.randint(1, 4)
            library.builder.queue_images({image_id: encode_tiff(range(step, step + page_counts[image_id]))})
        library.run_batches(rng.randint(1, 4))
        library.list_rows()
    library.run_batches()
    library.assert_stored_frames({image_id: range(page_count) for image_id, page_count in page_counts.items()})
