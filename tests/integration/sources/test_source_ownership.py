"""A source changes and prunes only its own images."""

import shutil
from hashlib import sha256

from lookalike.models import Reference
from tests.support.images import create_image
from tests.support.source_harness import get_changes
from tests.support.source_libraries import DirectoryLibrary


def add_in_place(harness, paths_by_id):
    references = [Reference(id=image_id, path=str(path), origin="file:1") for image_id, path in paths_by_id.items()]
    submissions = harness.submissions
    submissions.add_references(harness.uid, [submissions.prepare_reference(harness.uid, item) for item in references])
    harness.run_extraction()


def test_deleted_image_stays_deleted_until_its_bytes_change(harness, library):
    harness.catalog.images.delete_images(harness.uid, ["a.png", "b.png", "c.png"])
    (library.root / "a.png").touch()
    library.rename_file("b.png", "renamed.png")
    library.write_files({"c.png": create_image(1)})
    assert get_changes(harness.scan_source()) == {"added": 1}
    assert harness.get_tags() == {"c.png": None, "d.png": "d.png", "e.png": "e.png"}

    harness.catalog.sources.delete_source(harness.get_source())
    assert len(harness.list_images()) == 3
    assert harness.catalog.database.source_files.count_documents({"collection": harness.uid}) == 0
    harness.add_source(library)
    assert (len(harness.get_searchable_images()), harness.extraction_count) == (5, 3)


def test_replaced_and_foreign_images_are_neither_changed_nor_pruned(harness, library):
    for image_id in ("a.png", "b.png", "c.png", "new.png", "other.png"):
        harness.upload_image(image_id, create_image(1))
    library.delete_file("a.png")
    library.write_files({"b.png": create_image(2), "new.png": create_image(3)})
    library.rename_file("c.png", "renamed.png")
    for _ in range(2):
        job = harness.scan_source()
        assert [(error.id, error.conflict) for error in job.errors] == [("b.png", True), ("new.png", True)]
    images = harness.get_searchable_images()
    user_ids = {image_id for image_id, (digest, _) in images.items() if digest == sha256(create_image(1)).hexdigest()}
    assert user_ids == {"a.png", "b.png", "c.png", "new.png", "other.png"}
    assert images["renamed.png"][1] == {}

    harness.catalog.images.delete_images(harness.uid, ["new.png"])
    assert get_changes(harness.scan_source()) == {"added": 1}


def test_rename_onto_a_taken_id_keeps_both_images_until_the_id_is_free(harness, library):
    harness.upload_image("taken.png", create_image(1))
    library.rename_file("a.png", "taken.png")
    assert get_changes(harness.scan_source()) == {}
    assert (harness.get_tags()["a.png"], harness.get_tags()["taken.png"]) == ("a.png", None)
    harness.catalog.images.delete_images(harness.uid, ["taken.png"])
    assert get_changes(harness.scan_source()) == {"renamed": 1}
    assert harness.get_tags()["taken.png"] == "a.png"


def test_overlapping_sources_keep_their_own_images(harness, library, tmp_path):
    other_library = DirectoryLibrary(tmp_path / "other")
    other_library.write_files({"a.png": create_image(1), "b.png": create_image(ord("b")), "z.png": create_image(2)})
    images = harness.list_images()
    assert [error.id for error in harness.add_source(other_library, "other").errors] == ["a.png"]
    assert harness.add_source(library, "same-files").errors == []
    other_library.delete_file("a.png")
    other_library.delete_file("b.png")
    library.delete_file("c.png")
    assert [get_changes(harness.scan_source(name)) for name in ("other", "same-files")] == [{}, {}]
    assert harness.list_images().items() >= images.items()


def test_images_added_in_place_are_adopted_without_extraction(harness, directory):
    directory.write_files({f"{letter}.png": create_image(ord(letter)) for letter in "abcde"})
    add_in_place(harness, {path.name: path for path in directory.root.iterdir()} | {"x": directory.root / "a.png"})
    harness.tag_images()
    directory.delete_file("e.png")
    assert harness.add_source(directory).errors == []
    directory.delete_file("a.png")
    directory.rename_file("b.png", "renamed.png")
    assert get_changes(harness.scan_source()) == {"renamed": 1, "pruned": 1}
    assert harness.get_tags() == {"renamed.png": "b.png"} | {name: name for name in ("c.png", "d.png", "e.png", "x")}
    assert harness.extraction_count == 6


def test_new_path_takes_over_equal_files_and_prunes_nothing(harness, library, tmp_path):
    new_library = DirectoryLibrary(tmp_path / "new")
    shutil.copy(library.root / "a.png", new_library.root / "a.png")
    shutil.copy(library.root / "b.png", new_library.root / "renamed.png")
    new_library.write_files({"c.png": create_image(1)})
    old_images = harness.get_searchable_images()
    job = harness.add_source(new_library)
    assert ([error.id for error in job.errors], job.error) == (["c.png"], None)
    assert get_changes(harness.scan_source()) == {}
    old_images["renamed.png"] = old_images.pop("b.png")
    assert harness.get_searchable_images() == old_images
    assert (harness.list_images()["a.png"].live.path, harness.extraction_count) == (str(new_library.root / "a.png"), 0)


def test_new_id_prefix_moves_every_image(harness, library):
    assert get_changes(harness.add_source(library, id_prefix="2020/")) == {"renamed": 5}
    assert harness.get_tags() == {f"2020/{letter}.png": f"{letter}.png" for letter in "abcde"}
    assert harness.extraction_count == 0


def test_retargeted_root_link_updates_the_paths(harness, directory, tmp_path):
    directory.write_files({"a.png": create_image(1)})
    (link := tmp_path / "link").symlink_to(directory.root)
    harness.add_source(directory, path=str(link))
    link.unlink()
    link.symlink_to(directory.root.rename(tmp_path / "moved"))
    harness.scan_source()
    assert (harness.list_images()["a.png"].live.path, harness.extraction_count) == (str(tmp_path / "moved/a.png"), 1)
