"""Parsing of `captions.tsv`, and scoring of searches by category name."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from lookalike.errors import InvalidError
from lookalike.evaluation.captions import read_captions
from lookalike.evaluation.dataset import Dataset
from lookalike.evaluation.protocols import Protocols


def create_dataset(root, captions_bytes):
    (root / "captions.tsv").write_bytes(captions_bytes)
    return Dataset(root, {"a": root / "cats/1.jpg", "b": root / "cafe\u0301/2.jpg"}, {"a": "cats", "b": "café"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_captions_accepts_editor_and_spreadsheet_formats(tmp_path, encoding, newline):
    lines = ["File\tCaption", 'cats\\1.jpg\t"a ""big"" cat"\t', "", "\t", './café/2.jpg\t"open sign', "cats/1.jpg\t"]
    lines += ["absent.jpg\ta dog", "cats/1.jpg\tindoors", "café/2.jpg\tindoors ", ""]
    captions = read_captions(create_dataset(tmp_path, newline.join(lines).encode(encoding)))
    assert captions.image_ids == {'a "big" cat': {"a"}, '"open sign': {"b"}, "indoors": {"a", "b"}}
    assert list(captions.skipped) == ["captions.tsv:6", "captions.tsv:7"]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [(b"", "no line"), (b"x.jpg\ta", "no line"), (b"\ncats/1.jpg,a", "line 2 has no tab"), (b"a\t\xe9!", "decode")],
)
def test_read_captions_rejects_unusable_file(tmp_path, content, expected_message):
    with pytest.raises(InvalidError, match=expected_message):
        read_captions(create_dataset(tmp_path, content))


def test_category_names_are_searched_with_spaces_and_scored_against_all_images():
    categories = {"a1": "red_sports-car", "a2": "red_sports-car", "b1": "dog"}
    rankings = {"red sports car": ["a1", "distractor", "a2"], "dog": ["a1", "b1"]}
    dataset = Dataset(Path(), dict.fromkeys(categories, Path()), categories)
    protocols = Protocols(dataset, lambda text, limit: SimpleNamespace(ids=rankings[text]), 10, lambda *_: None)
    metrics = protocols.measure_category_names()
    assert (metrics["p1"], metrics["map"], metrics["categories"]["red_sports-car"]["map"]) == (0.5, 0.667, 0.833)
