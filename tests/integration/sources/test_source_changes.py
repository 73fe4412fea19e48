"""A collection follows the additions, edits, renames and deletions in a directory."""

import io
import os
import shutil
import threading
from hashlib import sha256
from unittest.mock import patch

import pytest
from PIL import Image

from lookalike.domain.records import get_thumbnail_name
from lookalike.errors import NotFoundError
from lookalike.ingestion.reindexing import ReindexService
from lookalike.ingestion.scanning import scan
from lookalike.storage.files.originals import read_original
from lookalike.storage.garbage_collection import GarbageCollector
from lookalike.storage.image_moves import ImageMover
from lookalike.storage.locations.directory import DirectoryLocation
from tests.support.catalog_builder import build_generation
from tests.support.images import create_image
from tests.support.source_harness import check_random_sequence, get_changes, get_errors

TAGS = {f"{letter}.png": f"{letter}.png" for letter in "abcde"}


def omit_tags(*ids):
    return {image_id: tag for image_id, tag in TAGS.items() if image_id not in ids}


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(2, 12))])
def test_random_changes_with_crashes_match_reference_model(harness, directory, seed, monkeypatch):
    monkeypatch.setattr(scan, "BATCH_SIZE", 4)
    check_random_sequence(harness, directory, seed, file_count=24, round_count=5)


def test_rescan_opens_no_unchanged_file(harness, library):
    with patch.object(DirectoryLocation, "read_chunks") as read_chunks:
        job = harness.scan_source()
    assert (job.status, job.scan.files, get_changes(job), read_chunks.call_count) == ("finished", 5, {}, 0)


def test_edit_with_preserved_size_and_mtime_is_indexed_but_touch_is_not(harness, directory):
    directory.write_files({"a.bmp": create_image(1, "BMP"), "b.bmp": create_image(2, "BMP")})
    harness.add_source(directory)
    harness.tag_images()
    old_stat = (directory.root / "a.bmp").stat()
    directory.write_files({"a.bmp": create_image(3, "BMP")})
    os.utime(directory.root / "a.bmp", ns=(old_stat.st_atime_ns, old_stat.st_mtime_ns))
    (directory.root / "b.bmp").touch()
    assert get_changes(harness.scan_source()) == {"changed": 1}
    assert harness.get_searchable_images()["a.bmp"] == (sha256(create_image(3, "BMP")).hexdigest(), {"tag": "a.bmp"})
    assert harness.extraction_count == 3


def test_without_prune_renames_are_followed_and_no_image_is_lost(harness, library):
    harness.put_source(library, prune=False)
    library.rename_file("a.png", "new/a.png")
    library.rename_file("b.png", "c.png")
    library.delete_file("d.png")
    assert get_changes(harness.scan_source()) == {"renamed": 2, "missing": 2}
    ids = {tag: image_id for image_id, tag in harness.get_tags().items()}
    displaced_id = ids.pop("c.png")
    assert ids == {"a.png": "new/a.png", "b.png": "c.png", "d.png": "d.png", "e.png": "e.png"}
    assert displaced_id.startswith("c~")
    with pytest.raises(NotFoundError):
        read_original(harness.list_images()[displaced_id].live, harness.files, harness.settings)

    library.write_files({"restored.png": create_image(ord("c"))})
    harness.scan_source()
    assert (harness.get_tags()["restored.png"], harness.extraction_count) == ("c.png", 0)


def test_identical_files_keep_their_own_metadata(harness, directory):
    directory.write_files({f"old/{number}.png": create_image(1) for number in range(4)})
    harness.add_source(directory)
    harness.tag_images()
    for number in range(4):
        directory.rename_file(f"old/{number}.png", f"new/{3 - number}.png")
    harness.scan_source()
    assert harness.get_tags() == {f"new/{3 - number}.png": f"old/{number}.png" for number in range(4)}


def test_copy_receives_metadata_when_its_original_is_pruned_later(harness, library):
    shutil.copy(library.root / "a.png", library.root / "copy.png")
    harness.scan_source()
    assert harness.get_tags() == TAGS | {"copy.png": None}
    library.delete_file("a.png")
    harness.scan_source()
    assert harness.get_tags() == omit_tags("a.png") | {"copy.png": "a.png"}


def test_files_swapped_before_their_extraction_keep_their_metadata(harness, directory):
    directory.write_files({"a.png": create_image(1), "b.png": create_image(2), "c.png": create_image(3)})
    harness.put_source(directory)
    harness.run_scans()
    harness.tag_images()
    for old_name, new_name in [("a.png", "x"), ("b.png", "a.png"), ("x", "b.png"), ("c.png", "d.png")]:
        directory.rename_file(old_name, new_name)
    harness.run_extraction()
    assert harness.scan_source().status == "finished"
    assert harness.get_searchable_images() == {
        image_id: (sha256(create_image(seed)).hexdigest(), {"tag": tag})
        for image_id, seed, tag in [("a.png", 2, "b.png"), ("b.png", 1, "a.png"), ("d.png", 3, "c.png")]
    }


def test_rename_of_queued_image_finishes_the_earlier_job(harness, directory):
    directory.write_files({"a.png": create_image(1)})
    harness.put_source(directory)
    first_job = harness.scan_source(extract=False)
    directory.rename_file("a.png", "b.png")
    assert (first_job.status, harness.scan_source().counts.ready) == ("running", 1)
    assert harness.catalog.jobs.get_job(first_job.id).status == "finished"
    assert harness.get_searchable_images().keys() == {"b.png"}


def test_file_that_moves_during_the_listing_is_not_pruned(harness, library):
    list_files = DirectoryLocation.list_files

    def list_while_moving(location, report):
        if (library.root / "a.png").exists():
            library.rename_file("a.png", ".in-transit")
            yield from list_files(location, report)
            library.rename_file(".in-transit", "listed/a.png")
        else:
            yield from list_files(location, report)

    with patch.object(DirectoryLocation, "list_files", list_while_moving):
        assert get_changes(harness.scan_source()) == {"renamed": 1}
    assert harness.get_tags() == omit_tags("a.png") | {"listed/a.png": "a.png"}


def test_concurrent_patch_and_replacement_survive_a_rename(harness, library):
    library.rename_file("a.png", "x.png")
    library.rename_file("b.png", "y.png")
    copy_files = ImageMover.copy_files

    def copy_during_writes(mover, moves, generation):
        copy_files(mover, moves, generation)
        harness.patch_images({"a.png": {"tag": "late"}})
        harness.upload_image("b.png", create_image(1))

    with patch.object(ImageMover, "copy_files", copy_during_writes):
        harness.scan_source()
    assert harness.get_tags() == omit_tags("a.png") | {"x.png": "late", "y.png": None}


def test_file_that_is_being_written_is_deferred(create_harness, directory):
    harness, data, is_done = create_harness(source_settle_s=0.3), create_image(1), threading.Event()
    directory.write_files({"a.png": data[:100], "b.png": create_image(2)})

    def append_bytes():
        while not is_done.wait(0.002):
            with (directory.root / "a.png").open("ab") as file:
                file.write(b"x")

    (writer := threading.Thread(target=append_bytes)).start()
    try:
        job = harness.add_source(directory)
    finally:
        is_done.set()
        writer.join()
    assert (get_changes(job), job.errors) == ({"added": 1, "deferred": 1}, [])
    directory.write_files({"a.png": data})
    assert get_changes(harness.scan_source()) == {"added": 1}


def test_undecodable_file_is_retried_only_when_it_changes(harness, library):
    library.write_files({"broken.png": b"not an image", "a.png": b"truncated"})
    assert get_errors(harness.scan_source()).keys() == {"broken.png", "a.png"}
    assert (harness.scan_source().errors, harness.extraction_count) == ([], 2)
    assert harness.get_searchable_images().keys() == TAGS.keys()
    library.write_files({"broken.png": create_image(1), "a.png": create_image(2)})
    assert harness.scan_source().counts.ready == 2
    assert harness.get_tags() == TAGS | {"broken.png": None}


def test_file_whose_mount_was_lost_during_extraction_is_retried(harness, library):
    library.write_files({"new.png": create_image(1), "a.png": create_image(2)})
    job = harness.scan_source(extract=False)
    unmounted_path = library.root.rename(library.root.with_name("unmounted"))
    harness.run_extraction()
    assert harness.catalog.jobs.get_job(job.id).counts.failed == 2
    unmounted_path.rename(library.root)
    assert harness.scan_source().counts.ready == 2
    assert harness.get_searchable_images()["a.png"][0] == sha256(create_image(2)).hexdigest()


def test_unusual_names_get_distinct_ids_and_other_files_are_ignored(create_harness, directory):
    harness = create_harness(max_file_mb=0.1)
    names = ["caf\u00e9.png", "cafe\u0301.png", os.fsdecode(b"caf\xe9/\xff.png"), "line\nbreak.png", "no-suffix"]
    names += [f"{'d' * 250}/{'e' * 250}/{'f' * 250}{number}.png" for number in range(2)]
    files = {name: create_image(seed) for seed, name in enumerate(names)}
    ignored_names = [".hidden.png", "._a.png", ".cache/a.png", "@eaDir/a.png", "lost+found/a.png", "a.png.xmp"]
    directory.write_files(files | dict.fromkeys(ignored_names, create_image(99)))
    directory.write_files({"README": b"text", "large.png": bytes(200_000)})
    os.mkfifo(directory.root / "fifo.png")
    job = harness.add_source(directory)
    assert get_errors(job) == {"large.png": "The file is over the limit of 0.1 MB (LOOKALIKE_MAX_FILE_MB)."}
    images = harness.list_images()
    assert {"caf\u00e9.png", "cafe\u0301.png", "no-suffix"} <= images.keys()
    assert all(len(image_id) <= 600 and image_id.isprintable() for image_id in images)
    originals = [read_original(image.live, harness.files, harness.settings) for image in images.values()]
    assert sorted(originals) == sorted(files.values())
    assert get_changes(harness.scan_source()) == {}


def test_links_are_followed_except_loops_and_forbidden_targets(create_harness, directory, tmp_path):
    harness = create_harness(allowed_paths=[directory.root, tmp_path / "shared"], data=directory.root / "data")
    directory.write_files({"sub/a.png": create_image(1), "../shared/b.png": create_image(2)})
    directory.write_files({"../private/c.png": create_image(3), "data/files/d.png": create_image(4)})
    targets = {"sub/up": "..", "self": "self", "shared": "../shared", "private": "../private"}
    for name, target in (targets | {"c.png": "../private/c.png", "d.png": "data/files/d.png"}).items():
        (directory.root / name).symlink_to(target)
    harness.files.initialize_root()
    job = harness.add_source(directory)
    assert harness.get_searchable_images().keys() == {"sub/a.png", "shared/b.png"}
    assert (job.error, get_errors(job).keys()) == (None, {"self", "private", "c.png", "d.png"})


def test_renamed_multi_page_file_keeps_its_frames_after_garbage_collection(harness, directory):
    pages = [Image.open(io.BytesIO(create_image(seed))) for seed in range(3)]
    pages[0].save(directory.root / "a.tif", save_all=True, append_images=pages[1:])
    harness.add_source(directory)
    old_upload, frames, read_count = (
        harness.list_images()["a.tif"].live,
        harness.catalog.frames,
        harness.extraction_count,
    )
    old_thumbnails = [harness.files.read(get_thumbnail_name(old_upload.token, frame)) for frame in range(3)]
    directory.rename_file("a.tif", "b.tif")
    harness.scan_source()
    harness.catalog.database.trash.update_many({}, {"$currentDate": {"due": True}})
    GarbageCollector(harness.catalog, harness.files).process_deletion_queue()
    upload = harness.list_images()["b.tif"].live
    assert [harness.files.read(get_thumbnail_name(upload.token, frame)) for frame in range(3)] == old_thumbnails
    assert frames.find_frame(upload, 1, 2).parts
    assert (frames.list_frame_numbers(old_upload, 1), harness.extraction_count) == (set(), read_count)
    assert len(list(harness.files.list_files(harness.uid))) == 3


def test_image_renamed_during_a_reindex_is_in_the_new_generation(harness, library):
    reindexing, collections = ReindexService(harness.catalog), harness.catalog.collections
    job = reindexing.start_reindex(harness.uid, build_generation("sectors", "wavelet", number=2))
    reindexing.advance_reindex(collections.get_by_uid(harness.uid))
    library.rename_file("e.png", "0.png")
    harness.scan_source()
    reindexing.advance_reindex(collections.get_by_uid(harness.uid))
    assert (harness.catalog.jobs.get_job(job.id).error, collections.get_by_uid(harness.uid).active.number) == (None, 2)
    assert harness.get_searchable_images().keys() == {"0.png", *omit_tags("e.png")}
