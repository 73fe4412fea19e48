"""Evaluation metrics on rankings small enough to verify manually, and dataset parsing."""

from pathlib import Path

import pytest

from lookalike.errors import InvalidError
from lookalike.evaluation.dataset import Dataset
from lookalike.evaluation.metrics import compute_iou, score_ranking, score_thresholds, summarize_scores

IMAGE_IDS = ["a1", "a2", "a3", "a4", "b1", "b2"]
DATASET = Dataset(
    Path(), {image_id: Path(image_id) for image_id in IMAGE_IDS}, {image_id: image_id[0] for image_id in IMAGE_IDS}
)


def test_score_ranking_penalizes_unretrieved_relevant_image():
    scores = score_ranking(DATASET, "a1", ["a2", "b1", "unknown-id", "a3"])
    assert scores == pytest.approx({"p1": 1, "p10": 0.2, "p20": 0.1, "p30": 2 / 30, "map": (1 + 2 / 4) / 3})


def test_score_ranking_excludes_query_and_labeled_images():
    scores = score_ranking(DATASET, "a1", ["a1", "a2", "b1", "a3", "b2", "a4"], labeled_ids=["a2", "b1"])
    assert (scores["p1"], scores["map"]) == pytest.approx((1, (1 + 2 / 3) / 2))


def test_score_ranking_returns_zeros_for_empty_ranking():
    assert set(score_ranking(DATASET, "b1", [], labeled_ids=["b2"]).values()) == {0}


def test_summarize_scores_averages_overall_and_per_category():
    summary = summarize_scores(DATASET, {"a1": {"map": 1}, "a2": {"map": 0.5}, "b1": {"map": 0}})
    assert summary == {"map": 0.5, "categories": {"a": {"map": 0.75}, "b": {"map": 0}}}


def test_score_thresholds_selects_single_threshold_for_all_queries():
    rankings = {"a1": [("a2", 0.9), ("a3", 0.8), ("b1", 0.7), ("a4", 0.2)], "b1": [("b2", 0.6), ("a1", 0.5)]}
    curves = score_thresholds(DATASET, rankings)
    assert 0.5 <= curves["best"].pop("score") <= 0.6
    assert curves["best"] == {"precision": 0.833, "recall": 0.833, "f_measure": 0.833}
    assert (curves["recall"][0], curves["precision"][-1]) == (1, 1)


def test_compute_iou_divides_intersection_by_union():
    assert compute_iou((0, 0, 4, 2), (2, 1, 4, 2)) == pytest.approx(2 / 14)
    assert compute_iou((0, 0, 1, 1), (5, 5, 1, 1)) == 0


def test_from_directory_categorizes_images_by_top_level_subdirectory(tmp_path):
    for name in ("loose.jpg", "cats/1.jpg", "cats/old/2.PNG", "cats/notes.txt", ".hidden/3.jpg", "dogs/1.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert Dataset.from_directory(tmp_path).category_sizes == {"cats": 2, "dogs": 1}
    with pytest.raises(InvalidError, match="subdirectory"):
        Dataset.from_directory(tmp_path / "dogs")


@pytest.mark.parametrize(
    "csv_text",
    [
        "file,x,y,width,height\ncats/1.jpg,1.5,2,30,1400",
        "Boxes\r\n\r\nFile;X;Y;Width;Height\r\ncats\\1.jpg;1,5;2;30;1400\r\n;;;;",
    ],
)
def test_read_boxes_parses_spreadsheet_csv_dialects(tmp_path, csv_text):
    (tmp_path / "cats").mkdir()
    (tmp_path / "cats" / "1.jpg").touch()
    (tmp_path / "boxes.csv").write_text(csv_text)
    assert list(Dataset.from_directory(tmp_path).read_boxes().values()) == [[(1.5, 2, 30, 1400)]]


@pytest.mark.parametrize("csv_text", ["", "file,x\ncats/1.jpg,1", "file,x,y,width,height\ncats/1.jpg,1,2,wide,4"])
def test_read_boxes_rejects_invalid_csv_with_example_row(tmp_path, csv_text):
    (tmp_path / "boxes.csv").write_text(csv_text)
    with pytest.raises(InvalidError, match=r"boxes\.csv.*rows such as"):
        Dataset(tmp_path, {}, {}).read_boxes()
