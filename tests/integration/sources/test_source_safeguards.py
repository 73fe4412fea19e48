"""A directory listing that cannot be trusted prunes nothing, and the job gives the reason."""

import ctypes
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from lookalike.errors import ForbiddenError
from lookalike.ingestion.scanning import scan
from tests.support.images import create_image
from tests.support.source_harness import get_changes, get_errors

LINUX_CAPABILITY_VERSION_3 = 0x20080522


def run_without_capabilities(function):
    """Return `function()`, called in a thread that has no capabilities, so that file modes apply to root too."""

    def drop_and_call():
        header, capability_sets = (ctypes.c_uint32 * 2)(LINUX_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, capability_sets) == 0
        return function()

    with ThreadPoolExecutor(1) as executor:
        return executor.submit(drop_and_call).result()


def assert_refusal(harness, job, reason, image_count):
    assert job.status == "finished"
    assert job.error.startswith("Nothing was pruned")
    assert reason in job.error
    assert len(harness.get_searchable_images()) == image_count


def test_lost_mount_and_empty_mount_point_prune_nothing(harness, library):
    unmounted_path = library.root.rename(library.root.with_name("unmounted"))
    assert_refusal(harness, harness.scan_source(confirm_prune=5), "No such file or directory", 5)
    library.root.mkdir()
    assert_refusal(harness, harness.scan_source(), "the source is empty", 5)
    unmounted_path.rename(library.root)
    job = harness.scan_source()
    assert (job.error, get_changes(job), harness.extraction_count) == (None, {}, 0)


@pytest.mark.parametrize("mode", [0o000, 0o444], ids=["unlistable", "unsearchable"])
def test_unreadable_subdirectory_prunes_nothing_but_other_files_are_added(harness, library, mode):
    library.rename_file("a.png", "locked/a.png")
    harness.scan_source()
    (library.root / "locked").chmod(mode)
    library.delete_file("b.png")
    library.write_files({"new.png": create_image(1)})
    job = run_without_capabilities(lambda: harness.scan_source(confirm_prune=9))
    (library.root / "locked").chmod(0o755)
    assert_refusal(harness, job, "cannot be read: Permission denied", 6)
    assert job.scan.confirmable == 0
    assert [name.partition("/")[0] for name in get_errors(job)] == ["locked"]
    assert get_changes(harness.scan_source()) == {"pruned": 1}


def test_renamed_file_that_is_unreadable_is_not_pruned(harness, library):
    library.rename_file("a.png", "locked.png")
    (library.root / "locked.png").chmod(0)
    job = run_without_capabilities(harness.scan_source)
    assert "Permission denied" in get_errors(job)["locked.png"]
    (library.root / "locked.png").chmod(0o644)
    harness.scan_source()
    assert harness.get_tags()["locked.png"] == "a.png"


def test_mass_deletion_needs_confirmation_of_its_count(harness, library):
    for letter in "abc":
        library.delete_file(f"{letter}.png")
    assert_refusal(harness, job := harness.scan_source(), "--confirm-prune 3", 5)
    assert job.scan.confirmable == 3
    assert_refusal(harness, harness.scan_source(confirm_prune=2), "most of the source is missing", 5)
    assert get_changes(harness.scan_source(confirm_prune=3)) == {"pruned": 3}
    library.delete_file("d.png")
    assert get_changes(harness.scan_source()) == {"pruned": 1}


def test_files_of_a_wrong_disk_do_not_dilute_a_mass_deletion(harness, library, monkeypatch):
    monkeypatch.setattr(scan, "BATCH_SIZE", 10)
    shutil.rmtree(library.root)
    library.write_files({f"{number}.png": create_image(number) for number in range(12)})
    library.write_files({"a.png": create_image(1000)})
    old_images = harness.get_searchable_images()
    harness.service.request_scan(harness.get_source())
    assert harness.crash_scan(1)
    for _ in range(2):
        assert_refusal(harness, harness.scan_source(), "most of the source is missing", 17)
    assert harness.get_searchable_images().items() >= old_images.items()


def test_lost_nested_mount_prunes_nothing(create_harness, directory):
    directory.write_files({f"{number}.png": create_image(number) for number in range(3)})
    with TemporaryDirectory(dir="/dev/shm") as other_device:
        harness = create_harness(allowed_paths=[directory.root, Path(other_device)])
        Path(other_device, "a.png").write_bytes(create_image(9))
        (mount_point := directory.root / "disk").symlink_to(other_device)
        harness.add_source(directory)
    assert_refusal(harness, harness.scan_source(), "'disk'", 4)
    mount_point.unlink()
    mount_point.mkdir()
    assert_refusal(harness, harness.scan_source(), "'disk' is no longer a mount point", 4)
    assert get_changes(harness.scan_source(confirm_prune=1)) == {"pruned": 1}
    assert harness.get_source().mount_points == []


def test_broken_link_prunes_nothing(harness, library):
    library.write_files({"../target/f.png": create_image(1)})
    (library.root / "link").symlink_to("../target")
    harness.scan_source()
    shutil.rmtree(library.root.with_name("target"))
    assert_refusal(harness, harness.scan_source(), "the symbolic link 'link' is not followed", 6)


def test_path_must_be_allowed_at_creation_and_at_each_scan(harness, library, create_harness):
    base_directory = harness.settings.allowed_paths[0]
    for path in (
        "library",
        str(base_directory / ".."),
        f"{base_directory}-other",
        str(harness.settings.data / "files"),
    ):
        with pytest.raises(ForbiddenError):
            harness.put_source(library, path=path)
    harness.service = create_harness(allowed_paths=[]).service
    assert_refusal(harness, harness.scan_source(), "LOOKALIKE_ALLOWED_PATHS", 5)
