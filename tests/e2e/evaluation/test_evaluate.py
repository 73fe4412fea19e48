"""`lookalike evaluate` against a running stack."""

import io
import json
import subprocess
from xml.etree import ElementTree

import pytest
from PIL import Image

from lookalike import Client
from lookalike.errors import ForbiddenError
from lookalike.evaluation.runner import EvaluationPlan, run_evaluation
from tests.support.stack import LOOKALIKE

CATEGORIES = {"coffee": "$5 <cups> $", "chelsea": "猫", "astronaut": "people"}


@pytest.fixture
def dataset_directory(tmp_path, photos):
    """Seven slightly different crops in each of three categories, a corrupt file, and `boxes.csv`."""
    root = tmp_path / "labeled"
    for photo, category in CATEGORIES.items():
        (root / category).mkdir(parents=True)
        image = Image.open(io.BytesIO(photos[photo])).resize((330, 260))
        for index in range(7):
            image.crop((index, index, 320 + index, 250 + index)).save(root / category / f"{index}.jpg")
    (root / "people" / "corrupt.jpg").write_text("not an image")
    rows = "".join(f"猫/{index}.jpg,0,0,320,250\n" for index in range(7))
    (root / "boxes.csv").write_text(f"file,x,y,width,height\n{rows}", "utf-8-sig")
    return root


def list_evaluation_collections(stack):
    with Client(stack.url, stack.key) as client:
        return [collection.name for collection in client.collections() if collection.name.startswith("evaluate-")]


def test_evaluate_writes_tables_metrics_and_plots_and_deletes_collection(stack, dataset_directory, tmp_path):
    (tmp_path / "shots" / "people").mkdir(parents=True)
    Image.open(dataset_directory / "people" / "0.jpg").rotate(20, expand=True).save(
        tmp_path / "shots" / "people" / "shot.jpg"
    )
    options = ["--boxes", "--robustness", "--copies", "--photos", "shots", "--queries", "3"]
    command = [LOOKALIKE, "evaluate", dataset_directory, *options]
    result = subprocess.run(command, env=stack.env, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    metrics = json.loads((tmp_path / "evaluation" / "figures.json").read_text())

    assert (metrics["images"], list(metrics["failed"])) == (21, [str(dataset_directory / "people" / "corrupt.jpg")])
    assert "Excluded" in result.stderr
    for method, method_metrics in metrics["methods"].items():
        assert method_metrics["rank"]["categories"]["猫"] == {"p1": 1, "p10": 0.6, "p20": 0.3, "p30": 0.2, "map": 1}
        assert method_metrics["thresholds"]["best"]["f_measure"] > 0.8
        assert method_metrics["feedback"]["round1"]["p10"] == 0.1  # Five of the six other images are labeled.
        assert method_metrics["box"]["located"] == 1
        assert method_metrics["robustness"]["unchanged"] == 0.3
        assert f"Feedback with {method}" in result.stdout
        assert "before feedback" in (tmp_path / "evaluation" / f"feedback-{method}.svg").read_text()
    assert list(metrics["methods"]) == ["hybrid", "regions", "semantic", "sectors", "wavelet"]
    assert (metrics["model"], list(metrics["category_names"]["skipped"])) == ("clip", ["猫"])
    assert metrics["category_names"]["categories"][CATEGORIES["coffee"]]["map"] == 1
    assert "Search by category names (2)" in result.stdout
    assert "Skipped: 猫: " in result.stderr
    assert metrics["copies"]["false_alarms"] == 1  # Every image here has true copies.
    assert metrics["photos"] == {"shots": 1, "found": 1}
    assert set(CATEGORIES.values()) <= set(
        ElementTree.parse(tmp_path / "evaluation" / "precision.svg").getroot().itertext()
    )
    assert list_evaluation_collections(stack) == []


def test_evaluate_measures_captions_in_directory_without_categories(stack, photos, tmp_path):
    (directory := tmp_path / "captioned").mkdir()
    for name in ("chelsea", "coffee", "rocket"):
        (directory / f"{name}.jpg").write_bytes(photos[name])
    (directory / "corrupt.jpg").write_text("not an image")
    lines = ["chelsea.jpg\ta cat", "coffee.jpg\ta cup of coffee", "", "coffee.jpg\ta rocket", "corrupt.jpg\ta dog"]
    (directory / "captions.tsv").write_text("\r\n".join(lines), "utf-8-sig")
    command = [LOOKALIKE, "evaluate", directory, "--model", "clip"]
    result = subprocess.run(command, env=stack.env, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    metrics = json.loads((tmp_path / "evaluation" / "figures.json").read_text())
    assert list(metrics["captions"].pop("skipped")) == ["captions.tsv:5"]
    assert metrics["captions"] == {"r1": 0.667, "r5": 1, "r10": 1, "queries": 3}
    assert "R@10" in result.stdout


def test_duplicate_protocol_scores_added_copies_and_lists_existing_duplicates(stack, photos, tmp_path):
    (category_directory := tmp_path / "labeled" / "all").mkdir(parents=True)
    for name in ["astronaut", "brick", "camera", "chelsea", "coffee", "coins"]:
        (category_directory / f"{name}.jpg").write_bytes(photos[name])
    (category_directory / "duplicate.jpg").write_bytes(photos["brick"])
    with Client(stack.url, stack.key) as client:
        metrics = run_evaluation(
            client, EvaluationPlan(directory=category_directory.parent, methods=[], duplicates=True), lambda *_: None
        )["duplicates"]
    assert (metrics["planted"], metrics["recall"], metrics["precision"]) == (2, 1, 0.667)
    assert metrics["other_pairs"] == [
        [str(category_directory / "brick.jpg"), str(category_directory / "duplicate.jpg")]
    ]


def test_run_evaluation_deletes_collection_on_interrupt(stack, dataset_directory):
    def interrupt_ranking(step_name, completed_count, total_count):
        if "ranking" in step_name:
            raise KeyboardInterrupt

    with Client(stack.url, stack.key) as client, pytest.raises(KeyboardInterrupt):
        run_evaluation(client, EvaluationPlan(directory=dataset_directory, methods=["wavelet"]), interrupt_ranking)
    assert list_evaluation_collections(stack) == []


def test_run_evaluation_rejects_non_admin_key(stack, dataset_directory):
    with (
        Client(stack.url, stack.key) as admin_client,
        Client(stack.url, admin_client.keys.create("write").secret) as client,
        pytest.raises(ForbiddenError, match="admin key"),
    ):
        run_evaluation(client, EvaluationPlan(directory=dataset_directory, methods=["wavelet"]), print)
    assert list_evaluation_collections(stack) == []
